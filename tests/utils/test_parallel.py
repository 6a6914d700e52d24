import numpy  # noqa: F401 (loads BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from geoml.utils.parallel import ThreadPool


def get_blas_thread_counts():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def test_blas_has_one_thread_until_the_last_pool_exits():
    with threadpool_limits(2):
        original_counts = get_blas_thread_counts()
        first_pool = ThreadPool(2).__enter__()
        with ThreadPool(2) as second_pool:
            first_pool.__exit__()
            counts = second_pool.submit(get_blas_thread_counts).result()
        assert counts == [1] * len(original_counts)
        assert get_blas_thread_counts() == original_counts
