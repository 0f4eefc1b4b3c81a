"""x"""

from phylojax._util import hardware


def allowed() -> int:
    return hardware.cores()
