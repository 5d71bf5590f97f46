"""The engine's tuned constants, each with its meaning. A view's own stand in its module.

A position is a value in standard deviations of its field. A surprise is minus the logarithm of a
probability, in nats: 7 is one in a thousand, and 14 one in a million.
"""

BLOCK = 256  # records after which the statistics move and drift is tested
OUTLIER_SHARE = (
    0.025  # gross values in more of the training rows than this are a way of being normal
)

GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, pick an even sample that follows no cycle

# The clock
CLOCK_WITNESSES = 8  # the clock stands at the earliest of this many latest times
JUMP_GAPS, JUMP_SECONDS = 100, 10.0  # a time further than both from the clock does not move it
JUMP_RECORDS = 1000  # such times in a row that make it a jump of the whole stream
SLOW_JUMP_RECORDS, SLOW_JUMP_SECONDS = 64, 3600.0  # fewer will do, if they span this long
LONE_JUMP_FACTOR = 16  # of such times in a row from one entity of many, one in so many counts
WILD_GAPS = 1000  # a time this many usual gaps away, and a day, is not used at all
GAP_MEMORY = 4096  # records over which the usual gap is averaged

# Features
LINEAR_RANGE = 3.0  # beyond this position, a value counts by its logarithm
LEVEL_RECORDS = 1000  # an entity's level stands still after these, so that no creep hides in it
LEVEL_TRUSTED = 4  # its first values count for the level even if they are flagged
OWN_LEVEL_ROWS = 50  # with this many training rows, an entity's level is learned from them alone
LEVEL_SIGMAS = 6  # entities differ in a field if they do so by this many standard errors
RECURRING = 200  # training rows of an entity seen before, or half of them, to tell that from
MAX_LEVEL_WEIGHT = 4.0  # the fleet's level counts for at most so many of an entity's own records
SPREAD_SIGMAS = 4  # entities differ in spread if they do so by this many standard errors,
MIN_SPREAD_VARIANCE = 0.2  # and their log variances vary this much: spreads a quarter apart
SPREAD_DOUBT = 6.0  # a unit is 1 + this / degrees of freedom wider, much as Student's t is far out
SPREAD_CLIP = 5.0  # an entity's spread learns a value as at most so many spreads out
RELATED = 0.2  # the correlation from which fields get levels, or a daily profile, together
MIN_VARIANCE = 1e-4  # of a position in any density
CATEGORY_VARIANCE = 0.01  # the same for a category
SELDOM = 0.01  # a field that leaves its usual value less often has too few rows for a density
FLICKER, FEW_VALUES = 0.15, 8  # nor has one that leaves it less often than this, for so few values
STEADY = 0.1  # a field that changes in fewer of its records has not shown how far it goes
CONSTANT_STEP = 0.1  # the share of its value that is mildly odd in a field which has never changed
KNEES = (1, 1 / 4, 1 / 16)  # in medians: where a skewed field may start to be read by ratios
SKEWED = 0.04  # 1 - r^2 of its normal quantile plot; a log-normal with a sigma of 0.35 has as much
PARTNER_BEND, PARTNER_GAIN = 0.6, 0.97  # 1 - r^2 with such a field, and times that without a knee
BURSTS, BURST_RECORDS = (
    2,
    32,
)  # a field bursts if it went as far in so many stretches of this length
BURST_MARGIN = 1.3  # times that position; far out, this is two and a half times the amount or more
STUCK_RUN, STUCK_FACTOR = 30, 10  # stuck: so many equal values, and times the usual longest run
LONGEST_STUCK = 2000  # a field whose runs would have to be longer is never stuck
COARSE_SHARE = 0.02  # a field that repeats more of its values is coarse
STUCK_SURPRISE = 40.0  # beyond any alert budget
COARSE_STUCK_SURPRISE = 39.0  # opens an incident, but flags no record
RARE_CATEGORIES = 0.03  # the rarest ones, up to this share of rows, are judged by frequency alone
FAR_CODE = 8.0  # where new numbers are usual, one 50 times their range away has a surprise of 16
MIN_CATEGORY_ROWS = 3  # for a category to have an effect on another field
CURVE_GAIN = 0.25  # a curve is used if it leaves at most this share of a line's squared error
MIN_CURVE_ROWS = 200
ECHO_RUN = 8  # a record repeated more often than this is left out of training
RARE_STATE = 0.04  # a discrete value in fewer of the rows may explain their gross values

# Seasons
KEPT_DAYS, KEPT_FIELD_DAYS = 29, 28_000  # of means; a wide stream keeps fewer days, in 48 MB
SEASON_DAYS = 8  # the profile of a kind of day is the mean over its latest so many
MIN_SEASON_DAYS = 3  # what happened twice may be chance
HOUR_SIGMAS, SLOT_SIGMAS = (
    3.5,
    5,
)  # standard errors by which an hour, or five minutes, must stand out
WEEKDAY_SIGMAS = 4.5  # and by which two kinds of day must differ
SEASONAL_HOURS = 0.25  # the share of hours that must, for a field to follow the time of day
ODD_DAY_SIGMAS = 4  # a day this far off is left out of a slot, or pulled in
NEW_SEASON, CHANGED_SEASON = 0.75, 2  # the change of position that calls for a relearn
LOOK_RECORDS = 400_000  # cost so much more than a look at the means that one is due after them
TREND_LEVEL = 1e-4  # the chance that a random walk passes for a trend
TREND_PARTS = 12  # of a training set, whose means are tested for one
TREND_SLACK = 0.02  # the share that the trend of earlier days may add to a training set's variance

# Structure
TEST_LEVEL = 0.01  # of the independence test
MAX_CANDIDATES, MAX_LINKS, MAX_GIVEN = 24, 8, 2  # bound MMMB's cost per field
COPY_VARIANCE = 5e-4  # a field with less of its variance unexplained is a function of others
BEND_EVIDENCE = 22.0  # for a curved relation: chi-squared with 3 degrees of freedom, p < 1e-4
ANNEALING_PASSES = 150  # of the search over orders
MAX_SEARCH_FEATURES = 1600  # a wider table is searched in parts: memory grows with the square

# Scores
ORDINARY = 2.5  # a gross value is over when the field falls from above twice this to under half
LARGEST_PART = 0.5  # the oddest field counts once more with this weight, so many do not drown it
ECHO_WEIGHT = 0.5  # of a field's earlier evidence in the score that ranks
ECHO_SECONDS, MAX_ECHO_SPAN = 10800.0, 36  # a disturbance ranks for the shorter: time or records
MEMORY_FROM, MEMORY_SPAN = 0.1, 0.2  # the autocorrelation over which a field gains its memory
GROSS = 16.0  # a record this surprising is never learned by a calibration, and always pages
LONE = 10.0  # from this surprise on, one field alone can open an incident
BLATANT = 26.0  # from this surprise on, one field alone sets a record's p-value
TAIL_RECORDS, TAIL_FIT_RECORDS = 20, 60  # independent ones that the tail starts at and is fitted to
MIN_TAIL_SCALE = 0.15  # of the scores' spread: no true tail falls much faster
CALIBRATION_FLAGS = 50  # the calibration remembers enough records to hold this many flagged ones
LEARN_EVERY = 4  # the views learn from one record in so many
STRANGE_SURPRISE, STRANGE_WEIGHT = (
    3.0,
    0.05,
)  # a mixture with this weight from one that is so surprising
FIRM_RULE = 7.0  # from this surprise on, a new, rare or stuck value stands by itself
FAULTY_MEMBER_BOOST = 1.6  # for a field whose residual understates it, since a member is hidden

# Incidents
RECORDS_WITHOUT_TIME = 100_000  # stand for a day in the alert budget
ALARM_SLOPE, ALARM_OFFSET = 1.4, 3.0  # a page's surprise: slope x log(records a page) - offset
NARROW, MAX_CAUTION = 48, 2.5  # see `caution`
PEAK_SECONDS, PEAK_RECORDS = 14 * 86400, 4000  # a field's peak fades over the shorter of these
LEAK = 0.6  # what the pressure keeps from one record to the next,
STAYS_ODD = 4.0  # but all of it beyond this surprise, so that a creep adds up
ONE_FIELD = 0.25  # one field's rise counts at least this much, however many fields there are
OPENS, OPENS_ANOTHER = 2.0, 3.2  # the pressure that pages, without and with an open incident
GROSS_MARGIN = 8.0  # a surprise this far beyond a page's is gross too, however slow the stream
# Where bursts are to be expected, a gross record only adds this to the pressure. As every page
# then needs some, it needs a smaller share.
GROSS_PRESSURE, BURSTY_SHARE = 0.6, 0.8
SURE_ROWS = 500  # fewer training rows do not show that a stream has no bursts
BURSTY_CAUTION = 8.0  # where it has, a slow view of a field with memory needs so many times the z^2
SHIFTED, STILL_SHIFTED = 6.0, 2.0  # a slow view's z that pages by itself, and that keeps it open
SAME_FAULT = 16  # fields that fail within this many records of each other fail together,
SAME_SECONDS, SAME_AT_MOST = 60.0, 128  # or within these seconds of the onset, and so many records
FLEET_RECORDS, FLEET_ODD = 32, 0.7  # a fleet fails if this share of so many entities is strange
SPILL = 8.0  # the surprise from which a faulty field's neighbours are weighed again without it
WELL = 4.0  # a field with less evidence is normal
HEALING, RECOVERY = 2.0, 64.0  # the health that a normal value adds, and that a field needs
SLOW_SECONDS, SLOW_PACE = 900, 4.0  # records further apart heal faster, up to so many times
FLAP_SECONDS = 10  # a flap is failing again within these, or as many records as the health needed,
MAX_FLAP_SECONDS = 3600  # but never after these
FLAP_FACTOR, MAX_FLAPS = 4, 6  # each one in a row multiplies the health needed
UPDATE_SECONDS, UPDATE_GROWTH = 60.0, 10  # an update needs this time, and times the odd records
UPDATE_AGE = 900.0  # or it has just lasted these seconds, which makes a minor one a warning
UPDATE_DEPARTURE, USUAL_SPREADS = 2.0, 2.0  # or this times a field's last departure, or usual one
FAR_FETCHED = 6.0  # an expectation this many positions out is an extrapolation, and is not shown

# Drift
MIN_DRIFT = (0.75, 0.35, 1.0, 0.35)  # in the mean and mean size of a position, and of a residual
MIN_DRIFT_LINK = 0.35  # the same for the correlation of a residual with another field
DRIFT_SIGMAS = 4  # times the variation among the training set's blocks
PAGE_HINKLEY_DELTA, PAGE_HINKLEY_THRESHOLD, PAGE_HINKLEY_BLOCKS = 0.02, 0.15, 32
CALM_DEPARTURE, CALM_BLOCKS = 0.9, 2  # a drifting field is calm again after such blocks
APPEARED_SHARE = 0.1  # of a block's records, for a new field or for bad values in a known one
VANISHED_GAPS = 4  # a field has vanished after this many times its longest absence

# The warm-up
EARLY_SHARES = (0.04, 0.12, 0.36)  # of it, from which provisional models are learned
EARLY_ROWS = 3  # for each field, and for each entity, that such a model needs
EARLY_TRUST = 0.5  # its surprises beyond log(rows) count by its share to this power
EARLY_SECONDS = 7 * 86400  # until it has seen so many, it asks more of a page

# Relearning
DEEP = 16  # training rows for each entity that show how one entity varies
MILD_DRIFT = 2.0  # tolerances; a fleet that departs further has changed, and not just settled
DEEPER = 1.8  # until a model has those, it is learned again whenever so many times more are at hand
LEARNING_SECONDS, LEARNING_FIELDS = 2.0, 40  # event time that a relearn gets for so many fields
MIN_DELAY, MAX_DELAY = 2, 128  # blocks from its start until its candidate is due
MIN_ACCEPTED = 500  # records since a change that an `accept` waits for
MAX_SETBACKS = 6  # the wait after a rejected relearn doubles up to so many times
MAX_RESTLESSNESS, RESTLESS_SPAN = (
    4,
    32,
)  # so does that between relearns this many lasting times apart
PASSING_SHARE = 1 / 3  # of a training set; more than this in incidents is not a passing fault
MENDING = 60.0  # the health of a field that has been normal for some forty records
CANDIDATE_CALM = 0.8  # mean log(1 + surprise) for a candidate to take over; 0.6 is a perfect fit
CANDIDATE_GAIN, CANDIDATE_GAIN_ON_ODD = 0.9, 0.7  # or this share of the old model's
ODD_SURPRISE = 7.0  # the records of an incident that a candidate must accept
REBASE_FLAGGED = 100  # flagged records before one entity gets new levels
REBASE_RELAPSE = 200  # an incident this soon after new levels shows that they did not help
MOVED_SIGMAS, SPREAD_RATIO = 0.5, 1.4  # changes of level and spread that an event names

# Earlier regimes, and the sample of the past
NEAR_MISFIT, FAR_MISFIT = 3.0, 6.0  # under the first is normal, and beyond the second gross
PAST_STRETCHES = 4  # of consecutive records, since the slow views need those
MIN_PAST = 1000  # records; beyond that, the sample is half a warm-up
TURNS = 3  # stays, each of which pages, before a recurring state is normal
MIN_STAY = 64  # gross records in one stay
MIN_STATE_ROWS = 200  # to learn a recurring state from
MAX_ABSENCE = 8  # times the last stay's length, after which the turns start anew
MAX_STATES = 4  # recurring states whose turns are counted
MAX_REGIMES, MAX_REGIME_FIELDS = 3, 2000  # remembered ones, and their fields together
RETURN_SHARE = 0.75  # of the latest records, that must fit a regime for it to take over
RETURN_RECORDS = 24  # that fit an earlier baseline, for an entity to be back there
ARRIVED_RECORDS = 8  # the last of them that must be normal there, for it to take over


def caution(fields: int) -> float:
    """Times the evidence that a page needs: among many fields, some one is always a little off."""
    return min(max(fields / NARROW, 1.0), MAX_CAUTION)
