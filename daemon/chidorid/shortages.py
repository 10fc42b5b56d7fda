"""The errors that say the host is short of something. They pass, so whatever meets one is tried again."""

import errno

RETRY_AFTER_SHORTAGE_S = 2.0

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def is_shortage(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _SHORTAGES
