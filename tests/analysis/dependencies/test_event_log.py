import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis import InputError, find_dependencies
from analysis.dependencies import read_events
from analysis.dependencies.timestamps import parse_times
from analysis.synthetic import planted_log

CASES = Path(__file__).parents[2] / "data" / "cases" / "logs"
CLEAN = planted_log([(["r0"], "e1", 0.6)], traces=30, length=12, symbols=4, with_kind=True).events
TIMES = pd.Timestamp("2024-01-05") + CLEAN.time * pd.Timedelta(hours=31)


def get_tables(events, **options):
    result = {item.name: item.table for item in find_dependencies(events, **options)}
    assert result
    return result


def shuffle_rows(events):
    return events.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "times",
    [
        CLEAN.time,
        CLEAN.time.astype(str),
        TIMES,
        TIMES.dt.tz_localize("Asia/Tokyo"),
        TIMES - TIMES.min(),
        CLEAN.time.map("{}:05".format),
        (TIMES.min() + CLEAN.time * pd.Timedelta(hours=1)).dt.strftime("%I:%M %p"),
        *(
            TIMES.dt.strftime(time_format)
            for time_format in (
                "%Y-%m-%dT%H:%M:%SZ",
                "%Y-%m-%d %H:%M:%S,250",
                "%Y/%m/%d %H:%M",
                "%d/%m/%Y %H:%M",
                "%m/%d/%y %I:%M %p",
                "%b %d, %Y %I:%M:%S %p",
                "%d-%b-%y %H:%M",
                "%Y%m%dT%H%M%S",
                "%d.%m.%Y",
                "%H:%M %d/%m/%Y",
                "%d/%m/%YT%H:%M",
                "%d %b %Y %H:%M",
                "%A, %B %d, %Y",
                "%d/%b/%Y:%H:%M:%S +0100",
            )
        ),
        TIMES.dt.strftime("%Y-%m-%d %H:%M").where(CLEAN.time % 2 == 0, TIMES.dt.strftime("%d/%m/%Y %H:%M")),
    ],
    ids=lambda times: str(times.iloc[1]),
)
def test_unsorted_rows_are_ordered_by_any_time_format(times):
    assert get_tables(shuffle_rows(CLEAN.assign(time=times))) == get_tables(CLEAN)


@pytest.mark.parametrize(
    ("dates", "times"),
    [(TIMES.dt.date, TIMES.dt.time), (TIMES.dt.strftime("%d/%m/%Y"), TIMES.dt.strftime("%I:%M %p"))],
)
def test_the_date_and_the_time_of_day_may_have_a_column_each(dates, times):
    log = shuffle_rows(CLEAN.assign(Date=dates, time=times))
    assert get_tables(log) == get_tables(CLEAN)
    assert "ordered by 'Date' and 'time'" in str(find_dependencies(log))


@pytest.mark.parametrize("zone", ["+02:00", " GMT+2", " GMT+0200"])
def test_time_zones_are_applied(zone):
    utc = pd.Timestamp("2024-01-05") + CLEAN.time * pd.Timedelta(minutes=1)
    east = (utc + pd.Timedelta(hours=2)).dt.strftime(f"%Y-%m-%d %H:%M{zone}")
    times = utc.dt.strftime("%Y-%m-%d %H:%MZ").where(CLEAN.time % 3 == 0, east)
    assert get_tables(shuffle_rows(CLEAN.assign(time=times))) == get_tables(CLEAN)


def test_trust_file_order_resolves_ties():
    interleaved = CLEAN.sort_values("time", kind="stable").assign(time=lambda log: log.time // 5)
    assert get_tables(interleaved, trust_file_order=True) == get_tables(CLEAN)
    assert get_tables(interleaved[::-1], trust_file_order=True) == get_tables(CLEAN)


def test_an_ambiguous_date_is_refused_only_where_the_order_depends_on_it():
    days = (CLEAN.time % 12 + 1).astype(str)
    across_months = CLEAN.assign(time=days + "/" + (CLEAN.time // 12 + 1).astype(str) + "/2024")
    with pytest.raises(InputError, match="--day-first"):
        find_dependencies(across_months)
    assert get_tables(shuffle_rows(across_months), day_first=True) == get_tables(CLEAN)
    assert get_tables(shuffle_rows(CLEAN.assign(time=CLEAN.time.map("1/2/2024 {}:00".format)))) == get_tables(
        CLEAN
    )


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["2024-01-01", "soon"], "'soon' is not a number, a date or a time"),
        (["2024-01-01", "2024-02-30"], "'2024-02-30' is not"),
        (["2024-01-01", "now"], "'now' is not"),
        (["13/01/2024", "01/13/2024"], "cannot have the day first"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "with and without a zone"),
        (["2024-01-01 10:00", "11:00"], "with and without a date"),
        (["59:30", "1:00:10"], "two-part and three-part"),
        ([f"24/03/{day}" for day in range(10, 20)], "may start or end with the year"),
        (["1.5", "n/a"], "mixes plain numbers"),
        ([1.5, np.nan], "'time' is empty in data row 2"),
    ],
)
def test_a_time_that_cannot_be_read_is_named(times, cause):
    with pytest.raises(InputError, match=cause):
        find_dependencies(pd.DataFrame({"event": "a", "time": times}))


def test_labels_that_resemble_missing_values_or_numbers_are_distinct(tmp_path):
    labels = ["NA", "null", "7", "007", "7.0", *map(str, range(10, 35))]
    CLEAN.assign(trial=np.take(labels, CLEAN.trial)).to_csv(tmp_path / "log.csv", index=False)
    assert get_tables(read_events(tmp_path / "log.csv")) == get_tables(CLEAN)


def test_columns_may_be_chosen_and_spelled_freely():
    log = CLEAN.assign(day=CLEAN.trial // 5, trial=CLEAN.trial % 5, kind=CLEAN.kind.str.title() + " ")
    log = shuffle_rows(log.rename(columns={"event": "What", "time": "When", "kind": "KIND"}))
    assert get_tables(log, trace=["day", "trial"], event="what", time="when") == get_tables(CLEAN)


def test_unrecognised_trace_column_is_refused():
    log = CLEAN.rename(columns={"trial": "machine"})
    with pytest.raises(InputError, match=r"which column names the trace.*'machine'"):
        find_dependencies(log)
    assert find_dependencies(log, trace=None, time=None).log.trace_count == 1


def test_other_kinds_are_skipped_and_counted():
    noise = CLEAN.assign(kind="world", event="gust")
    result = find_dependencies(pd.concat([CLEAN, noise]))
    assert {item.name: item.table for item in result} == get_tables(CLEAN)
    assert result.to_dict()["skipped"] == {"world": len(CLEAN)}
    with pytest.raises(InputError, match=r"no 'failure' rows.*--plain"):
        find_dependencies(noise)


def test_a_failure_keeps_its_recovery_when_fires_overlap():
    rows = [
        ("failure", "a", 1),
        ("failure", "b", 2),
        ("recovery", "x", 1),
        ("recovery", "y", 2),
        ("failure", "c", 1),
    ]
    result = find_dependencies(pd.DataFrame(rows, columns=["kind", "event", "fire"]), published=True)
    assert set(result.families[-1].rows_by_precursor) == {("a", "x"), ("b", "y")}
    assert result.families[-1].target_totals[result.log.names.index("c")] == 2


def test_spacing_variants_are_merged_and_case_variants_are_reported():
    def respell_event(first_spelling, second_spelling):
        return CLEAN.assign(
            event=CLEAN.event.mask(
                CLEAN.event == "e1", np.where(CLEAN.trial % 2, second_spelling, first_spelling)
            )
        )

    assert get_tables(respell_event("e 1", "ｅ\u00a01 ")) == get_tables(respell_event("e 1", "e 1"))
    assert "letter case: 'E1', 'e1'" in str(find_dependencies(respell_event("e1", "E1")))


def test_a_misspelt_kind_is_refused_and_not_skipped():
    with pytest.raises(InputError, match="'recovey'; if that means 'recovery'"):
        find_dependencies(CLEAN.assign(kind=CLEAN.kind.mask(CLEAN.index == 3, "recovey")))


def list_more_likely(name):
    result = find_dependencies(read_events(CASES / name), max_length=1)
    return {item.name for item in result if item.more_likely}


def test_date_and_clock_columns_are_detected_by_their_values():
    expected = get_tables(read_events(CASES / "reference.csv"))
    events = read_events(CASES / "day_and_time.csv")
    assert len(expected) == 3
    assert get_tables(events) == get_tables(events, time="time") == expected
    assert get_tables(shuffle_rows(events.rename(columns={"day": "Tag", "time": "Uhrzeit"}))) == expected


def test_newest_first_log_is_sorted_by_its_unnamed_time_column():
    assert list_more_likely("newest_first.csv") == {"[open, check]", "[check, close]"}


def test_xes_log_is_read(tmp_path, monkeypatch):
    pytest.importorskip("r4pm")
    assert list_more_likely("log.xes") == {"[open, check]", "[check, close]"}
    text = (CASES / "log.xes").read_text()
    for name, transition in (("open", "start"), ("close", "COMPLETE")):
        text = text.replace(f'"{name}"/>', f'"a"/><string key="lifecycle:transition" value="{transition}"/>')
    (tmp_path / "log.xes").write_text(text)
    assert set(read_events(tmp_path / "log.xes")["concept:name"]) == {"a+start", "check", "a+complete"}
    monkeypatch.setitem(sys.modules, "r4pm.df", None)
    with pytest.raises(InputError, match="the extra 'formats'"):
        read_events(CASES / "log.xes")


def test_order_of_tied_rows_matters_only_with_trust_file_order():
    logs = [read_events(CASES / f"ties_{letter}.csv") for letter in "ab"]
    first, second = (find_dependencies(log, max_length=1) for log in logs)
    assert first.to_dict() == second.to_dict()
    assert (len(first), first.to_dict()["tied_events"]) == (0, 60)
    assert "--trust-file-order" in str(first)
    trusted = [find_dependencies(log, trust_file_order=True).get("test_a", "test_b") for log in logs]
    assert [bool(item and item.more_likely) for item in trusted] == [True, False]


TIED_ROWS = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.integers(0, 15),
        st.sampled_from(["failure", "recovery", "attempt"]),
        st.sampled_from("abc"),
        st.integers(0, 3),
        st.integers(0, 5),
    ),
    max_size=50,
)


@given(TIED_ROWS, st.sampled_from([{}, {"kind": None}, {"pair": None}]), st.randoms(use_true_random=False))
def test_counts_are_invariant_to_row_order(rows, options, random):
    rows = [(0, -1, "failure", "a", 0, 0), *rows]

    def collect_counts():
        events = pd.DataFrame(rows, columns=["trial", "time", "kind", "event", "failure_id", "cost_min"])
        result = find_dependencies(events, max_length=3, min_count=1, **options)
        return result.log.costs, {
            (family.ends_in_recovery, precursor, result.log.names[target]): family.counts[row, target]
            for family in result.families
            for precursor, row in family.rows_by_precursor.items()
            for target in np.flatnonzero(family.counts[row])
        }

    expected = collect_counts()
    random.shuffle(rows)
    assert collect_counts() == expected


def test_failure_tied_with_its_own_recovery_comes_first():
    log = CLEAN.assign(time=CLEAN.time // 2, failure_id=CLEAN.time // 2)
    assert get_tables(shuffle_rows(log)) == get_tables(CLEAN)
    with pytest.raises(InputError, match=r"none has a known order.*--trust-file-order"):
        find_dependencies(log, pair=None)


def test_simulator_log_keeps_the_order_of_its_ties_until_shuffled():
    log = CLEAN.assign(time=np.maximum(CLEAN.time, 5), agent="fireboss", failure_id=np.nan)
    assert get_tables(log) == get_tables(CLEAN)
    assert find_dependencies(shuffle_rows(log)).log.tied_count == 6 * 30


UNTIMED = CLEAN.drop(columns="time")


@pytest.mark.parametrize(
    ("log", "message", "time"),
    [
        (
            UNTIMED.assign(start=TIMES, end=TIMES.max() - (TIMES - TIMES.min())),
            "'start' and 'end' disagree",
            "start",
        ),
        (
            UNTIMED.assign(day=CLEAN.time // 5, time=CLEAN.time % 5),
            "'time' and 'day' disagree",
            ["day", "time"],
        ),
        (UNTIMED.assign(at=TIMES.dt.strftime("%H:%M")), "'at' has times without a date", "none"),
        (
            UNTIMED.assign(at=(TIMES - pd.Timedelta(days=15)).dt.strftime("%b %d %H:%M")),
            "without a year",
            None,
        ),
        (UNTIMED.assign(n=CLEAN.time)[::-1], "'n' may be the time", "n"),
        (
            shuffle_rows(UNTIMED.assign(created=CLEAN.time + 1_700_000_000)),
            "'created' may be the time",
            "created",
        ),
    ],
)
def test_ambiguous_order_is_refused_and_resolved_by_the_time_option(log, message, time):
    with pytest.raises(InputError, match=f"{message}.*--time"):
        find_dependencies(log)
    assert get_tables(log, time=time) == get_tables(CLEAN)


def test_finer_time_column_resolves_the_ties_of_a_coarser_one():
    log = UNTIMED.assign(date=TIMES.dt.strftime("%Y-%m-01"), logged=TIMES.astype(str), version="1.2.3")
    assert get_tables(shuffle_rows(log)) == get_tables(CLEAN)


@pytest.mark.parametrize(
    "time_format", ["%m/%d/%Y %I:%M:%S %p", "%I:%M:%S.%f %p, %d %b %Y", "%d.%m.%Y %H:%M:%S"]
)
def test_parsed_times_equal_the_formatted_instants(time_format):
    seconds = np.random.default_rng(0).integers(40 * 86_400, size=3000)
    instants = pd.Series(pd.Timestamp("2024-02-10") + pd.to_timedelta(seconds, unit="s"))
    (ticks,) = parse_times(instants.dt.strftime(time_format)).readings
    assert np.array_equal(ticks, instants.dt.as_unit("us").astype("int64"))


def test_a_path_may_replace_the_data_frame(tmp_path):
    CLEAN.to_csv(tmp_path / "log.csv", index=False)
    assert get_tables(tmp_path / "log.csv") == get_tables(CLEAN)
    with pytest.raises(InputError, match="events must be a DataFrame, a data set or a path, got list"):
        find_dependencies([])
