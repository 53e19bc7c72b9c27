"""Programs that suites run as steps. Each prints its result as a line of JSON."""

NOT_INSTALLED = 77  # the exit status with which a step asks to be skipped
