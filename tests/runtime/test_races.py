"""Things that must happen whole, in real jobs."""

from jobs import run_job


def test_threads_may_contribute_arrays_while_the_scheduler_combines_others():
    source = """
        import threading
        import numpy as np
        from charmlike import *
        class Member(Chare):
            def begin(self, totals):
                def contribute():
                    for total in totals:
                        self.reduce(total, np.ones(200_000), Reducer.sum)
                threading.Thread(target=contribute).start()
        def main(args):
            totals = [Future() for _ in range(30)]
            Array(Member, 8).begin(totals)
            print({(float(total.get().min()), float(total.get().max())) for total in totals})
        charm.start(main)
    """
    assert run_job(source).lines == ["{(8.0, 8.0)}"]


def test_a_broadcast_that_the_backlog_refuses_reaches_nobody():
    source = """
        import os, time
        from charmlike import *
        charm.options.message_memory = (4 << 20) + (128 << 10)
        class Member(Chare):
            taken = 0
            def hold(self):
                while not os.path.exists("go"):
                    time.sleep(0.01)
            def pad(self, data):
                pass
            def take(self, data):
                self.taken += 1
            def count(self):
                return self.taken
        def main(args):
            group = Group(Member)
            charm.awaitCreation(group)
            group[1:].hold()
            for _ in range(5):  # so that the inboxes do not need new segments at the same call
                group[1].pad(bytes(900))
            sent = 0
            try:
                while True:
                    group.take(bytes(900))
                    sent += 1
            except BacklogError:
                open("go", "w").close()
            charm.waitQD()
            print(sent > 1000, group.count(ret=True).get() == [sent] * 3)
        charm.start(main)
    """
    assert run_job(source, 3).lines == ["True True"]
