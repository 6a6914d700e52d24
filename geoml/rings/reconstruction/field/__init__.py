"""The reconstruction of climate in every cell of a grid."""
