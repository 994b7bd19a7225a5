"""Energy logs in files."""

import json
import os
import re
import resource
import subprocess

import pytest

import emlio
from emlio.energy import Monitor
from tests.support.processes import EMLIO, HANG_TIMEOUT, run, run_emlio, run_python, wait_until

VALUE = r'(-?\d+i|-?\d+(\.\d+)?(e[-+]\d+)?|true|false|"([^"\\]|\\.)*")'
LINE = re.compile(rf"emlio_\w+(,\w+=\w+)+ \w+={VALUE}(,\w+={VALUE})* \d{{19}}\n")


def sound_lines(path):
    lines = path.read_text().splitlines(keepends=True)
    assert [line for line in lines if not LINE.fullmatch(line)] == []
    return lines


def test_processes_share_a_file(tmp_path):
    log = tmp_path / "log"
    command = [EMLIO, "energy", "record", "--json", "--to", log, "--interval", "0.0005"]
    recorders = [
        subprocess.Popen([*command, "--duration", "1.2", "--node", f"n{i}"], stdout=subprocess.PIPE)
        for i in range(4)
    ]
    summaries = [
        json.loads(recorder.communicate(timeout=HANG_TIMEOUT)[0]) for recorder in recorders
    ]
    lines = sound_lines(log)
    for summary in summaries:
        own = [line for line in lines if f",node={summary['node']}," in line]
        assert len(own) == summary["sink"]["written"] == summary["ticks"] + 1
        joules = sum(float(re.search("cpu_j=([^,]+)", line)[1]) for line in own[1:])
        assert joules == pytest.approx(summary["cpu"]["joules"], rel=1e-9)


def test_a_line_that_a_crash_cut_short_spoils_no_other_and_cannot_pass_for_sound(tmp_path):
    log = tmp_path / "log"
    whole = "emlio_energy,node=a seconds=0.1 1700000000000000000\n"
    for size in range(1, len(whole)):
        log.write_text(whole + whole[:size])
        Monitor(log, node="b").close()
        first, cut, *rest = log.read_text().splitlines(keepends=True)
        assert (first, cut) == (whole, f"{whole[:size]} (unfinished)\n")
        assert rest and all(map(LINE.fullmatch, rest))


def test_lines_arrive_while_it_runs_and_follow_a_rotation(tmp_path, monkeypatch):
    log, old = tmp_path / "log", tmp_path / "old"
    monkeypatch.chdir(tmp_path)
    with Monitor("log", node="a") as monitor:
        monkeypatch.chdir("/")
        wait_until(lambda: monitor.summary()["sink"]["written"])
        log.rename(old)
    assert len(sound_lines(old)) + len(sound_lines(log)) == monitor.summary()["sink"]["written"]


def test_a_disk_that_fills_is_reported_and_written_to_when_it_has_room(tmp_path):
    log = tmp_path / "log"
    code = """
        import json, resource, sys
        from emlio.energy import Monitor
        from tests.support.processes import wait_until

        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, before[1]))
        with Monitor(sys.argv[1], 0.01, node="a") as monitor:
            wait_until(lambda: monitor.summary()["sink"]["problem"])
            print(monitor.summary()["sink"]["problem"])
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        print(json.dumps(monitor.summary()))
    """
    problem, summary = run_python(code, log).stdout.splitlines()
    summary = json.loads(summary)
    assert "cannot write" in problem
    assert len(sound_lines(log)) == summary["sink"]["written"] == summary["ticks"] + 1
    assert summary["sink"]["problem"] is None


def test_a_disk_that_stays_full_costs_counted_lines(tmp_path):
    log = tmp_path / "log"
    result = run_emlio(
        *("energy", "record", "--json", "--to", log, "--node", "a"),
        *("--interval", "0.005", "--duration", "0.3"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
    )
    summary = json.loads(result.stdout)
    sink = summary["sink"]
    assert sink["written"] == len(sound_lines(log))
    assert sink["dropped"] == summary["ticks"] + 1 - sink["written"] > 0
    assert f"{sink['dropped']} were lost: cannot write" in result.stderr


def test_a_pipe_is_a_sink():
    result = run_emlio("energy", "record", "--to", "/dev/stderr", "--duration", "0.01")
    assert "\nemlio_energy,node=" in result.stderr


def test_a_file_that_cannot_be_written_is_an_error_at_once(tmp_path):
    os.mkfifo(tmp_path / "unread")
    for path in (tmp_path, tmp_path / "absent/log", tmp_path / "unread"):
        with pytest.raises(emlio.SourceError, match=f"cannot write to {path}"):
            Monitor(path)


def test_numbers_do_not_depend_on_the_locale(tmp_path):
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "comma")
    code = """
        import locale, sys, time
        from emlio.energy import Monitor

        locale.setlocale(locale.LC_ALL, "comma")
        assert locale.str(0.5) == "0,5"
        with Monitor(sys.argv[1], 0.01, node="a"):
            time.sleep(0.05)
    """
    run_python(code, tmp_path / "log", env={"LOCPATH": str(tmp_path)})
    assert ",interval=0.01," in sound_lines(tmp_path / "log")[0]
