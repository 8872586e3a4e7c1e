"""The waits, in seconds, that more than one process of a job goes by."""

# A shorter job never pays for the monitor's imports. A longer one loses nothing: its pages hold seconds of history.
MONITOR_DELAY = 0.25
# From the end of the job to SystemExit, for a method or a user's thread that is still running.
TIME_TO_RETURN = 1.0
# From SystemExit to SIGKILL; less when the job was cut short, as the user is waiting for it to go.
TIME_TO_UNWIND = 1.0
TIME_TO_UNWIND_AFTER_CRASH = 0.5
# For atexit handlers and the flushing of files.
TIME_TO_FINALIZE = 60.0
# After which the head gives a host up for lost, and a host its head. It is the agents that speak, however busy the PEs.
LONGEST_SILENCE = 5.0
