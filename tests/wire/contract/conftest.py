from tests.support.fault_bench import hasty_mock  # noqa: F401
