"""The man page and the completions, in the real man and shells. `--help` is the oracle."""

import functools
import inspect
import os
import pty
import re
import subprocess
import tty

import pytest

import emlio
from tests.support.processes import HANG_TIMEOUT, ROOT, program, run, run_emlio


@functools.cache
def help_of(*command):
    return run_emlio(*command, "--help").stdout


def listed(command, heading):
    section = help_of(*command).partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return [line.removeprefix("  -h,").split()[0] for line in section.splitlines()]


def commands(*group):
    yield group
    for word in listed(group, "Commands"):
        yield from commands(*group, word)


def test_the_man_page_says_all_that_help_does(tmp_path):
    (tmp_path / "emlio.1").write_text(run_emlio("manual").stdout)
    terminal = {"MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    shown = run(program("man"), "--warnings=w", "-l", tmp_path / "emlio.1", env=terminal)
    assert shown.stderr == ""
    assert shown.stdout.isascii()  # no typographer's dashes or quotes in what is to be typed
    sections = re.split(r"^   (?=emlio )", shown.stdout, flags=re.M)
    assert ("energy", "run") in commands()
    for command, section in zip(commands(), sections, strict=True):
        text = help_of(*command).removeprefix("Usage: ")
        if command:  # a group's members have sections of their own
            text = re.sub(r"Commands:\n(.+\n)+", "", text)
        for line in re.sub(r"Options:|Commands:|-h, --help.*", "", text).splitlines():
            assert " ".join(line.split()) in " ".join(section.split())


@pytest.mark.parametrize("page", ["commands", "options"])
def test_the_generated_reference_is_current(page):
    path = f"docs/reference/{page}.md"
    printed = run_emlio("manual", "--page", page).stdout
    assert (ROOT / path).read_text() == printed, f"run: emlio manual --page {page} > {path}"


def test_the_reference_has_every_flag_with_the_default_that_help_gives():
    page = run_emlio("manual", "--page", "commands").stdout
    for command in list(commands())[1:]:
        section = page.partition(f"\n## {' '.join(command)}\n")[2].partition("\n## ")[0]
        rows = re.findall(r"^\| `(--[\w-]+).*?` \| (.*?) \|", section, re.M)
        shown = re.findall(r"^  (--[\w-]+).*?(?:\(default: (.*)\))?$", help_of(*command), re.M)
        assert section and [(flag, default.replace("`", "")) for flag, default in rows] == shown


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ("emlio_dataset_open", emlio.open),
        ("emlio_loader_open", emlio.Loader),
        ("emlio_receiver_open", emlio.Receiver),
        ("emlio_monitor_start", emlio.energy.Monitor),
    ],
)
def test_python_has_the_defaults_of_the_library(call, function):
    page = run_emlio("manual", "--page", "options").stdout
    section = page.partition(f"\n## {call}\n")[2].partition("\n## ")[0]
    stated = dict(re.findall(r"^\| `(\w+)` \| [^|]* \| `([^$`]+)` \|", section, re.M))
    as_python = {"60s": 60, "100ms": 0.1, "true": True, "0": 0, "1": 1, "100": 100}
    parameters = inspect.signature(function).parameters
    shared = {key: parameters[key].default for key in stated.keys() & parameters.keys()}
    assert shared
    for key, default in shared.items():
        if default is not None:
            assert default == as_python.get(stated[key], stated[key]), key


def type_into(shell, keys, folder):
    """Types at an interactive shell, whose ^T moves the line into ../lines, and returns those."""
    keyboard, terminal = pty.openpty()
    tty.setraw(terminal)
    home = {"HOME": str(folder.parent), "TERM": "dumb", "PATH": os.environ["PATH"]}
    with subprocess.Popen(
        [
            "setsid",
            "--ctty",
            "--wait",
            "timeout",
            "--foreground",
            "-sKILL",
            str(HANG_TIMEOUT),
            *shell,
        ],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        cwd=folder,
        env=home,
    ):
        os.close(terminal)
        os.write(keyboard, f"{keys}exit\n".encode())
        with open(keyboard, "rb", buffering=0) as screen, pytest.raises(OSError):
            while screen.read(4096):
                pass
    return (folder.parent / "lines").read_text().splitlines()


def added(lines, completed):
    pairs = zip(lines, completed, strict=True)
    return [whole.split()[len(line.split(" ")) - 1 :] for line, whole in pairs]


def complete_in_bash(lines, folder):
    (folder.parent / ".bashrc").write_text(
        run_emlio("completion", "bash").stdout
        + """bind '"\\C-o": insert-completions'\n"""
        + """bind -x '"\\C-t": echo "$READLINE_LINE" >>../lines; READLINE_LINE='\n"""
    )
    keys = "".join(f"{line}\x0f\x14" for line in lines)
    return added(lines, type_into([program("bash"), "-i"], keys, folder))


def complete_in_zsh(lines, folder, load="fpath+=(~); compinit -u -D"):
    (folder.parent / "_emlio").write_text(run_emlio("completion", "zsh").stdout)
    (folder.parent / ".zshrc").write_text(f"""
        autoload -U compinit; {load}
        every() {{ _main_complete; compstate[insert]=all; compstate[list]= }}
        keep() {{ print -r -- $BUFFER >>../lines; BUFFER= }}
        zle -C every complete-word every; zle -N keep
        bindkey -e '^O' every '^T' keep; bindkey -e
    """)
    keys = "".join(f"{line}\x0f\x14" for line in lines)
    return added(lines, type_into([program("zsh"), "-d", "-i"], keys, folder))


def complete_in_sourcing_zsh(lines, folder):
    return complete_in_zsh(lines, folder, "compinit -u -D; source ~/_emlio")


def complete_in_fish(lines, folder):
    script = run_emlio("completion", "fish").stdout
    script += "for line in $argv; echo (complete -C $line | string split -f1 \\t); end"
    home = {"HOME": str(folder.parent)}
    shown = run(program("fish"), "--no-config", "-c", script, "--", *lines, cwd=folder, env=home)
    assert shown.stderr == ""
    return [line.split() for line in shown.stdout.splitlines()]


@pytest.mark.parametrize(
    "complete", [complete_in_bash, complete_in_zsh, complete_in_sourcing_zsh, complete_in_fish]
)
def test_a_shell_completes_commands_flags_and_values(complete, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "shard.tar").touch()
    expected = {
        "emlio cache ": ["load", "pin", "unpin", "free", "ttl", "replicate", "sync", "ls"],
        "emlio completion ": ["bash", "zsh", "fish"],
        "emlio energy rep": ["report"],
        "emlio info ": ["shard.tar"],
        "emlio info --json sh": ["shard.tar"],
        "emlio info --timeout 5s shard.tar --j": ["--json"],
        "emlio serve --token-file ": ["shard.tar"],
        "emlio energy record --to sh": ["shard.tar"],
        "emlio plan shard.tar --shuffle ": ["true", "false", "block"],
        "emlio plan --shuffle=bl": ["--shuffle=block"],
        "emlio plan --seed ": [],
        "emlio --v": ["--version"],
    }
    for command in commands():
        line = " ".join(("emlio", *command))
        if members := listed(command, "Commands"):
            expected[f"{line} "] = members
        else:
            expected[f"{line} --"] = listed(command, "Options")
    for line, words in zip(expected, complete(list(expected), folder), strict=True):
        assert sorted(word.rstrip("=") for word in words) == sorted(expected[line]), line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("completion", "a shell is needed"),
        ("completion tcsh", "bash, zsh or fish, not 'tcsh'"),
        ("completion bash zsh", "unexpected argument 'zsh'"),
        ("manual serve", "unexpected argument 'serve'"),
        ("energy", "energy needs a command\nSee `emlio energy --help`"),
        ("energy walk", "unknown command 'energy walk'"),
        ("energy idle --fast", "See `emlio energy idle --help`"),
    ],
)
def test_a_wrong_call_prints_nothing_but_its_complaint(words, message):
    result = run_emlio(*words.split(), status=2)
    assert message in result.stderr and result.stdout == ""
