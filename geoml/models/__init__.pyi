from .ordination import ordinate as ordinate
