// setup.py gives this file the compiler flags of its target.
#include "kernel.h"
