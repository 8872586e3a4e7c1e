"""Why the program is slow, in plain words. Each rule looks at a period and the PEs' state at its end."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from charmlike.viz import balance
from charmlike.viz.filters import Statistics
from charmlike.viz.frame import IDLE, OTHER, OVERHEAD, UNKNOWN
from charmlike.viz.job import WINDOW_MS
from charmlike.viz.period import Floats, Period, ratio, sums
from charmlike.viz.units import count, duration, printable

STUCK_SECONDS = 3.0
FINE_SECONDS = 10e-6
COSTLY_SHARE = 0.1  # of the time, for balancing or for checkpoints
LONG_QUEUE = 100_000
SHORTEST_SECONDS = 0.25  # a shorter period is mostly start-up


class Finding(NamedTuple):
    kind: str
    title: str
    evidence: str
    advice: str


class Running(NamedTuple):
    pe: int
    activity: str
    seconds: float
    working: bool  # in a method, as against idle or in the runtime


class State(NamedTuple):
    running: list[Running]
    queued: Floats  # by row
    rounds: list[balance.Round]  # of the whole run
    chares: list[balance.HeavyChare]


def stuck(period: Period, state: State) -> Iterator[Finding]:
    held = [each for each in state.running if each.working and each.seconds >= STUCK_SECONDS]
    if held:
        longest = max(held, key=lambda each: each.seconds)
        evidence = f"PE {longest.pe} has been in {longest.activity} for {duration(longest.seconds)}"
        if queued := int(state.queued[longest.pe // period.job.pes_per_row]):
            evidence += f", with {count(queued, 'message')} waiting"
        if len(held) > 1:
            evidence += f"; {count(len(held) - 1, 'other PE')} for over {duration(STUCK_SECONDS)} too"
        advice = "A PE runs one method at a time, so all its other work waits. Its stack shows where it is."
        yield Finding("stuck", f"PE {longest.pe} may be stuck", evidence + ".", advice)


def oversubscribed(period: Period, state: State) -> Iterator[Finding]:
    pes, cores = len(period.job.hosts[0]), period.job.cores
    if pes > cores:
        evidence = f"{pes} PEs share {count(cores, 'core')}, so times include waiting for a core."
        advice = f"Run at most {count(cores, 'PE')} on this host, with several chares on each."
        yield Finding("oversubscribed", "More PEs than cores", evidence, advice)


def imbalance(period: Period, state: State) -> Iterator[Finding]:
    job, mean = period.job, period.utilization
    most, least = int(period.busy.argmax()), int(period.busy.argmin())
    high, low = period.busy[most], period.busy[least]
    evidence = f"{job.label(most)} is {high:.0%} busy and {job.label(least)} {low:.0%}"
    # Means hide a load that moves about, and one odd PE in a row of many. The filters see both.
    if job.pes_per_row > 1 or not _uneven(high, mean):
        seconds = list(_extremes_by_second(period))
        if not seconds:
            return
        high, low, mean = np.array([figures for _, figures in seconds]).mean(axis=0).tolist()
        pe, times = Counter(pe for pe, _ in seconds).most_common(1)[0]
        who = f"PE {pe}" if times >= 0.8 * len(seconds) else "The load moves: in a typical second the busiest PE"
        evidence = f"{who} is {high:.0%} busy, the idlest {low:.0%} and the mean {mean:.0%}"
    if _uneven(high, mean):
        advice = _what_balancing_would_gain(period, state, high, mean)
        yield Finding("imbalance", "Load imbalance", f"{evidence}; {_main_work(period)}.", advice)


def _what_balancing_would_gain(period: Period, state: State, high: float, mean: float) -> str:
    even = f"Spread evenly, the same work could take {1 - mean / high:.0%} less time"
    top = state.chares[0] if state.chares else None
    if top and top.share >= 0.85 * high:
        return f"{even}, but moving chares cannot do it: {top.name} alone is {top.share:.0%} of a PE. Split its work."
    if rounds := _rounds_in(period, state):
        best = max(rounds, key=lambda one: one.gain)
        if _began_to_mend(period, state):
            return f"{even}. Balancing began only at {duration(state.rounds[0].at)}."
        if median(one.after for one in rounds) >= 1.15:
            why = "chares are too large, pinned or too costly to move" if best.moves else "they move nothing"
            return f"{even}, but the rounds of {best.strategy} leave it uneven: {why}."
        return f"{even}. Rounds even out the chares, so the load shifts between them or is not in chares that sync."
    if period.methods and "." not in period.methods[0].name:
        return f"{even}. {period.methods[0].name} is not a chare's method, so it cannot move: hand its work to chares."
    if top and top.in_group:
        return f"{even}. A group's members cannot move: put the work in an Array with several chares for each PE."
    gain = 1 - max(mean, top.share if top else 0) / high
    return f"Balancing could save up to {gain:.0%} of the time. Call AtSync between steps, or run with +LBPeriod 1."


def _rounds_in(period: Period, state: State) -> list[balance.Round]:
    return [one for one in state.rounds if 1000 * one.at >= period.start]


def _began_to_mend(period: Period, state: State) -> bool:
    """Whether the period has a good stretch from before the first round, and the rounds have made things even."""
    return state.rounds[0].at - period.start / 1000 >= 0.2 * period.seconds and state.rounds[-1].after < 1.15


def balancing(period: Period, state: State) -> Iterator[Finding]:
    if not (rounds := _rounds_in(period, state)):
        return
    first, last = rounds[0], rounds[-1]
    if not period.start:  # rounds before the first that was kept count too
        first = first._replace(moves=first.moves_so_far, seconds=first.seconds_so_far)
    cost = last.seconds_so_far - first.seconds_so_far + first.seconds
    if cost >= COSTLY_SHARE * period.seconds:
        moves = count(last.moves_so_far - first.moves_so_far + first.moves, "move")
        evidence = f"The job stood still for {duration(cost)} of {duration(period.seconds)} to make {moves}."
        advice = f"Balance less often, or with a strategy that moves less than {last.strategy}."
        yield Finding("costly", "Balancing is costly", evidence, advice)
        return
    best = max(state.rounds, key=lambda one: one.gain)
    now = median(one.before for one in [one for one in rounds if one.round > best.round][-9:] or [best])
    if best.gain >= 0.1 and now <= 0.9 * best.before:
        evidence = (
            f"The busiest PE had {best.before:.2f}x the mean load at round {best.round:,} and has {now:.2f}x now, "
            f"so it has {1 - now / best.before:.0%} less to do."
        )
        advice = (
            f"It has cost {duration(last.seconds_so_far)}, for {count(last.moves_so_far, 'move')}. "
            f"Perfect balance would gain {max(1 - 1 / now, 0):.0%} more."
        )
        yield Finding("mended", "Balancing is paying off", evidence, advice)


def checkpointing(period: Period, state: State) -> Iterator[Finding]:
    taken = balance.checkpoints(period)
    seconds = sum(each.seconds for each in taken)
    if len(taken) > 1 and seconds >= COSTLY_SHARE * period.seconds:
        evidence = f"{len(taken):,} checkpoints took {duration(seconds)} of {duration(period.seconds)}."
        yield Finding("checkpoints", "Checkpoints are costly", evidence, "Take them less often, or on a faster disk.")


def _uneven(high: float, mean: float) -> bool:
    return high - mean >= 0.1 and mean <= 0.85 * high


def _extremes_by_second(period: Period) -> Iterator[tuple[int, list[float]]]:
    """For each whole second of the period: the busiest PE, and the greatest, least and mean share in methods."""
    for second, states in period.windows.items():
        figures = Statistics.result(states.get("statistics"))
        match states.get("outliers"):
            case [*_, [_, int(pe)]] if figures and (second + 1) * WINDOW_MS <= period.end:
                yield pe, [figures["max"], figures["min"], figures["mean"]]


def serial(period: Period, state: State) -> Iterator[Finding]:
    job = period.job
    rows, begins, ends = period.spans("rows")
    working = rows[:, 0] >= OTHER
    if job.pes == 1 or not working.any():
        return
    rows, begins, ends = rows[working], begins[working], ends[working]
    name, row, _, micros = rows.T
    times, slot = np.unique(begins, return_inverse=True)
    length = np.zeros(len(times), np.int64)
    np.maximum.at(length, slot, 1000 * (ends - begins))
    cells, cell = np.unique(slot * job.rows + row, return_inverse=True)
    heaviest = np.zeros(len(times))
    np.maximum.at(heaviest, cells // job.rows, sums(cell, micros, len(cells)))
    work = sums(slot, micros, len(times))
    alone = (heaviest >= 0.7 * length) & (heaviest >= 0.9 * work) & (work <= 1.15 * length)
    seconds = length[alone].sum() / 1e6
    if seconds >= max(0.2 * period.seconds, 0.2):
        chosen = alone[slot]
        by_row = sums(row[chosen], micros[chosen], job.rows)
        who = "one PE worked at a time"
        if by_row.max() >= 0.9 * by_row.sum():
            who = f"{'one of ' if job.pes_per_row > 1 else ''}{job.label(int(by_row.argmax()))} worked"
        number = int(sums(name[chosen], micros[chosen], 1).argmax())
        method = period.names[number]
        if _is_spread(period, state, number) and any(imbalance(period, state)):
            return  # waiting for the busiest PE looks the same, and has another cure
        evidence = f"For {duration(seconds)} of {duration(period.seconds)} only {who}, mostly in {method}."
        advice = "More PEs cannot shorten this part. Split it among chares, or overlap it with other work."
        yield Finding("serial", "Serial phase", evidence, advice)


def _is_spread(period: Period, state: State, method: int) -> bool:
    """Whether several PEs or several chares share the method's work."""
    seconds = period.by_row[:, method]
    owner = period.names[method].rpartition(".")[0]
    chares = sum(chare.name.partition("[")[0] == owner for chare in state.chares)
    return chares > 1 or bool(seconds.max() < 0.99 * seconds.sum())


def fine_grain(period: Period, state: State) -> Iterator[Finding]:
    stretches, overhead = sum(each.stretches for each in period.methods), period.by_activity[OVERHEAD]
    active = overhead + period.by_activity[OTHER:].sum()
    # The limit on the runtime's time per call keeps a long start-up from passing for the cost of messages.
    costly = overhead >= 0.25 * active and overhead < FINE_SECONDS * stretches
    fine = [each for each in period.methods if each.stretches >= 1000 and each.seconds < FINE_SECONDS * each.stretches]
    tiny = sum(each.seconds for each in fine if each.seconds < FINE_SECONDS / 5 * each.stretches)
    if fine and (costly or tiny >= 0.5 * (active - overhead)) and period.shares[IDLE] < 0.9:
        worst = max(fine, key=lambda each: each.stretches)
        evidence = (
            f"{worst.name} ran {worst.stretches:,} times for {duration(worst.seconds / worst.stretches)} each; "
            f"the runtime takes {overhead / active:.0%} of the time that is not idle."
        )
        advice = "Do more in each call: send batches or arrays, or use fewer and larger chares."
        yield Finding("grain", "Grain too fine", evidence, advice)


def starved(period: Period, state: State) -> Iterator[Finding]:
    job = period.job
    share = min(period.total("gauges", "starved", 1).sum() / 1e6 / (job.pes * period.seconds), 1)
    if share >= 0.2 and len(job.hosts[0]) <= job.cores:
        evidence = f"PEs waited for a core {share:.0%} of the time, so methods look slower and others wait for them."
        advice = "Other programs, or threads of this one, are using the cores."
        yield Finding("starved", "Cores are shared", evidence, advice)


def backlog(period: Period, state: State) -> Iterator[Finding]:
    row = int(state.queued.argmax())
    if state.queued[row] >= LONG_QUEUE * period.job.pes_per_row:
        evidence = f"{int(state.queued[row]):,} messages wait for {period.job.label(row)}."
        advice = "Senders are outrunning the receiver. Have them wait for replies, or spread the receiving."
        yield Finding("backlog", "Long queue", evidence, advice)


def missed(period: Period, state: State) -> Iterator[Finding]:
    if period.shares[UNKNOWN] >= 0.01:
        evidence = f'The agent could not read {period.shares[UNKNOWN]:.0%} of the time, which shows as "unknown".'
        yield Finding("missed", "Gaps in the profile", evidence, "It was stopped, or got no processor for seconds.")


RULES: list[Callable[[Period, State], Iterator[Finding]]] = [
    imbalance,
    balancing,
    checkpointing,
    fine_grain,
    serial,
    starved,
    backlog,
    missed,
]


def find(period: Period, state: State) -> list[Finding]:
    """Control characters in names are spelt out, as some would turn the rest of the sentence around."""
    return [Finding(*map(printable, finding)) for finding in _ranked(period, state)]


def _ranked(period: Period, state: State) -> list[Finding]:
    """The most urgent first. If no rule has anything to say, one finding says how things stand."""
    found = [*stuck(period, state), *oversubscribed(period, state)]
    if period.seconds < SHORTEST_SECONDS:
        return found
    found += [finding for rule in RULES for finding in rule(period, state)]
    if any(finding.kind == "serial" for finding in found):  # then it is the cause of the imbalance
        found = [finding for finding in found if finding.kind != "imbalance"]
    if any(finding.kind == "stuck" for finding in found):  # and this of both
        found = [finding for finding in found if finding.kind not in ("imbalance", "serial")]
    if found:
        return found
    idle, overhead = period.shares[IDLE], period.shares[OVERHEAD]
    evidence = f"PEs are {period.utilization:.0%} busy, {idle:.0%} idle and {overhead:.0%} in start-up or the runtime"
    evidence += f"; {_main_work(period)}."
    if idle >= 0.3:
        advice = "They wait for messages, timers or input. More chares on each PE let work overlap the waiting."
        return [Finding("waiting", "PEs are waiting", evidence, advice)]
    return [Finding("healthy", "No bottleneck found", evidence, "To go faster, speed up the top method or add PEs.")]


def _main_work(period: Period) -> str:
    if not period.methods:
        return "no method has run"
    top = period.methods[0]
    return f"{top.name} is {ratio(top.share, period.utilization):.0%} of the work"
