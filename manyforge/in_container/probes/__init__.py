"""Scripts that run under the interpreter that a wheel is built for, 3.8 and on."""
