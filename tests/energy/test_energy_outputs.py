"""No energy log, report or plot is written over a file that is not one of its own kind."""

import io
import tarfile

import pytest

import emlio
from emlio.energy import Monitor
from tests.support.energy_logs import job, text_of
from tests.support.processes import ROOT, run_emlio, wait_until
from tests.support.writers import write_file, write_numbered

LOG = text_of(*job())
SCENARIO = ROOT / "examples/scenarios/imagenet-1k.txt"
QUICKLY = "--set=sweep=none", "--set=samples=20000", "--set=ranks=4", "--set=epochs=2"


def tar_of_a_log():
    with io.BytesIO() as stream:
        with tarfile.open(fileobj=stream, mode="w") as archive:
            member = tarfile.TarInfo("run.lp")
            member.size = len(LOG)
            archive.addfile(member, io.BytesIO(LOG.encode()))
        return stream.getvalue()


FOREIGN = {
    "tar": tar_of_a_log(),
    "tokens": b"e\0" * 100,
    "zeros": bytes(5000),
    "jsonl": b'{"text": "emlio_energy,node=a"}\n',
    "notes": b"# Notes\n\nemail me this line:\n" + LOG.encode(),
    "heading": b"# Notes\n",
    "metrics": b"cpu,host=a usage=1 1772366400000000000\n",
    "page": b"<!DOCTYPE html>\n<title>Energy report</title>\n",
    "drawing": b'<svg xmlns="http://www.w3.org/2000/svg"><title>x</title></svg>',
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), 4)


@pytest.mark.parametrize("kind", ["shard", *FOREIGN])
def test_another_file_is_left_as_it_is(data, tmp_path, kind):
    content = FOREIGN.get(kind) or (data / "000.tfrecord").read_bytes()
    path = write_file(tmp_path / "precious.svg", content)
    link = tmp_path / "link.svg"
    link.symlink_to(path)
    for words in [
        ("energy", "record", "--duration=0.01", "--to", path),
        ("energy", "record", "--duration=0.01", "--to", link),
        ("energy", "run", "--to", path, "--", "touch", tmp_path / "ran"),
        ("energy", "report", "-", "--html", path),
        ("simulate", SCENARIO, *QUICKLY, "--plot", link),
        ("serve", data, "--listen=127.0.0.1:0", "--energy", path),
        ("push", data, "--to=tcp://127.0.0.1:1", "--batch-size=1", "--energy", path),
    ]:
        assert ".svg exists and is not a" in run_emlio(*words, input=LOG, status=2).stderr
    for make in (
        lambda: Monitor(path),
        lambda: emlio.Loader(data, 1, emlio.Index(), energy=path),
        lambda: emlio.Receiver("tcp://127.0.0.1:0", emlio.Index(), energy=path),
    ):
        with pytest.raises(ValueError, match="is not an energy log"):
            make()
    assert path.read_bytes() == content
    assert sorted(tmp_path.iterdir()) == [link, path]


def test_nor_is_one_that_takes_a_logs_name_meanwhile(tmp_path):
    path = tmp_path / "log"
    with Monitor(path) as monitor:
        write_file(tmp_path / "shard", FOREIGN["tar"]).rename(path)
        wait_until(lambda: monitor.summary()["sink"]["problem"])
    assert "is not an energy log" in monitor.summary()["sink"]["problem"]
    assert path.read_bytes() == FOREIGN["tar"]


@pytest.mark.parametrize(
    "before",
    [
        "",
        LOG,
        (ROOT / "tests/fixtures/energy-v1.lp").read_text(),
        "\ufeff# saved again\r\n\r\n" + LOG.replace("\n", "\r\n"),
        LOG.partition("\n")[2],
        "emlio_mon",
    ],
    ids=["empty", "log", "released", "edited", "rotated", "cut"],
)
def test_a_log_is_added_to(tmp_path, before):
    path = write_file(tmp_path / "log", before.encode())
    for _ in range(2):
        Monitor(path, node="new").close()
    assert path.read_bytes().startswith(before.encode())
    assert path.read_text().count("emlio_monitor,node=new,") == 2


def test_a_page_and_a_plot_replace_their_own_kind_only(tmp_path):
    page, plot = tmp_path / "page.svg", tmp_path / "plot.svg"
    for name in "first", "second":
        run_emlio("energy", "report", "-", "--html", page, input=text_of(*job(name)))
        run_emlio("simulate", SCENARIO, *QUICKLY, f"--set=name={name}", "--plot", plot)
    for text in page.read_text(), plot.read_text():
        assert "second<" in text and "first<" not in text
    run_emlio("energy", "report", "-", "--html", plot, input=LOG, status=2)
    run_emlio("simulate", SCENARIO, *QUICKLY, "--plot", page, status=2)


def test_a_sink_may_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Monitor("~/log").close()
    assert (tmp_path / "log").read_text().startswith("emlio_monitor,")
