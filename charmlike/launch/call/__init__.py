"""Running a job from Python: `charmlike.run` and `charmlike.launch.launch`."""
