from charmlike import charm

charm.start(interactive=True)
