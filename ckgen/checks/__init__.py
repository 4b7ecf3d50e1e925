"""Checks instances against the reference: one problem at a time, or the whole generated-instance matrix."""

from ckgen.checks.case import Case, check, device_of, first_wrong
from ckgen.checks.data import make_arrays

__all__ = ["Case", "check", "device_of", "first_wrong", "make_arrays"]
