// That this file exists means that the host patches no rounding mode in.
