"""The size of the merged profile beside the 2009 format: 2 bytes a bin and 3 a record, for the same records.

python bench/monitor_size.py [APP.py ...]    (all of apps/ by default)
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from charmlike.viz.frame import IDLE, gather
from charmlike.viz.wire import Decoder, Encoder, read_recording


def measure(app: Path) -> bool:
    with tempfile.NamedTemporaryFile() as recording:
        command = [sys.executable, "-m", "charmlike", "run", "+p2", "++record", recording.name, str(app)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        decoder = Decoder()
        frames = list(read_recording(recording.name, decoder))
    # Ours is charged for whole frames: their headers, checksums and names too.
    encoder = Encoder()
    alone = (replace(frame, tables={"profile": frame.table("profile")}, marks=[], windows={}) for frame in frames)
    ours = sum(len(encoder.encode(frame)) for frame in alone)
    records, bins = gather(frames, "profile"), frames[-1].end
    theirs, without_idle = (2 * bins + 3 * count for count in (len(records), (records[:, 0] != IDLE).sum()))
    print(
        f"{app.name}: {bins} bins, {len(records)} records. Merged profile {ours} B, {ours / theirs:.2f} of the 2009 "
        f"format ({ours / without_idle:.2f} if that leaves idle out). Whole recording {decoder.offset} B, "
        f"{decoder.offset / theirs:.2f}"
    )
    return ours <= theirs


if __name__ == "__main__":
    apps = list(map(Path, sys.argv[1:])) or sorted((Path(__file__).parents[1] / "apps").glob("*.py"))
    sys.exit(sum(not measure(app) for app in apps))
