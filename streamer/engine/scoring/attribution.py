"""One point's surprise, and the field to blame for it."""

from typing import NamedTuple

from streamer.engine import tuning, views
from streamer.engine.features.calibration import locate, surprise_of
from streamer.engine.jit import Array, step
from streamer.engine.jit.lanes import WIDTH
from streamer.engine.model.surprise import CALM, ODDEST
from streamer.engine.scoring.scorer import Arrays


class Judgement(NamedTuple):
    evidence: float
    rank: float
    surprise: float  # among records outside incidents, or that of one field if it is more
    firm: float  # of a new, rare, stuck or blatant value, which stands by itself; or 0
    shown: float  # the part of that which the record's p-value shows
    top: int  # the field to blame, or -1 if there is nothing to score
    echoed_top: int  # the same, with each field's echo counted
    oddest_bin: int


@step
def weigh(scorer: Arrays, who: int, point: Array, values: Array) -> None:
    """Have the views fill the evidence."""
    for field, value in enumerate(values):
        scorer.scratch.evidence[field // WIDTH].rule[field % WIDTH] = value.rule
    views.score(scorer.parameters, scorer.columns, scorer.views[who], point, scorer.scratch)


@step
def judge(scorer: Arrays, who: int, values: Array) -> Judgement:
    evidence, top, most, firm, shown = scorer.scratch.evidence, -1, -0.5, 0.0, 0.0
    echoed_top, most_echoed = top, most
    for field, value in enumerate(values):
        if value.rule >= tuning.FIRM_RULE:
            firm = max(firm, value.rule)
            # A flat line in a coarse field is a fault, but not of any one record.
            shown = max(shown, value.rule * (value.rule != tuning.COARSE_STUCK_SURPRISE))
        group, lane = evidence[field // WIDTH], field % WIDTH
        blame = group.blame[lane]
        if scorer.entities[who].open and blame > 0:
            blame *= handicap(scorer, who, field)
        if blame > most:
            top, most = field, blame
        if blame + group.last_part[lane] > most_echoed:
            echoed_top, most_echoed = field, blame + group.last_part[lane]
    plain, rank, oddest = views.combine(evidence, len(values))
    calm, place = scorer.calibration[CALM], locate(scorer.calibration[ODDEST], oddest)
    lone = surprise_of(scorer.calibration[ODDEST], oddest, place)
    lone, blatant = lone * (lone >= tuning.LONE), lone * (lone >= tuning.GROSS)
    firm, shown = max(firm, blatant), max(shown, blatant * (blatant >= tuning.BLATANT))
    surprise = max(surprise_of(calm, plain, locate(calm, plain)), max(lone, firm))
    surprise, shown = doubted(scorer, surprise), doubted(scorer, shown)
    return Judgement(plain, rank, surprise, firm, shown, top, echoed_top, int(place))


@step
def doubted(scorer: Arrays, surprise: float) -> float:
    """A provisional model's tail is wider from where its few records end."""
    limits = scorer.thresholds[0]
    return float(min(surprise, limits.sure + (surprise - limits.sure) * limits.trust))


@step
def handicap(scorer: Arrays, who: int, field: int) -> float:
    """With a member hidden, a field's residual understates it beside its other neighbours'."""
    is_understated = has_faulty_member(scorer, who, field, scorer.blanket_sizes[field])
    return tuning.FAULTY_MEMBER_BOOST if is_understated else 1.0


@step
def has_faulty_member(scorer: Arrays, who: int, field: int, count: int) -> bool:
    """Whether a field that is in no incident has one that is among its first `count` members."""
    tracks = scorer.tracks[who]
    for other in scorer.members[field, :count]:
        if other >= 0 and tracks[other].owner and not tracks[field].owner:
            return True
    return False
