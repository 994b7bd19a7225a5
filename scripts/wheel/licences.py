"""The terms of the libraries that the wheel carries, from Debian's record of each."""

import re
import shutil
import subprocess
from pathlib import Path

# Source packages whose libraries an Apache-licensed wheel may carry. Read a new one's copyright
# file before adding it: the library itself must not be under the GPL alone.
PERMISSIVE = {
    *("brotli", "curl", "cyrus-sasl2", "e2fsprogs", "expat", "jansson", "krb5", "lerc", "libbsd"),
    *("libdeflate", "libffi", "libisal", "libjpeg-turbo", "libmd", "libpng1.6", "libpsl"),
    *("libsodium", "libssh2", "libwebp", "libzstd", "msgpack-c", "nghttp2", "norm", "openldap"),
    *("bzip2", "giflib", "openssl", "p11-kit", "tiff", "xxhash", "xz-utils"),
}
LESSER_GPL = {
    *("fuse3", "gmp", "gnutls28", "keyutils", "libidn2", "libmicrohttpd", "libpgm", "libssh"),
    *("libtasn1-6", "libunistring", "nettle", "rtmpdump", "zeromq3"),
}

PREFACE = """\
The libraries in emlio.libs are not part of EMLIO. They are those of {system},
changed only in their names and search paths, and each is under the terms in the file beside this
one that is named after its package. All are linked dynamically, and you may replace them.
`apt-get source PACKAGE=VERSION` on that system gives a library's source.

"""


def package_of(library: Path) -> list[str]:
    """The binary package, and the name and version of its source."""
    spellings = str(library), str(library).removeprefix("/usr")
    found = subprocess.run(["dpkg-query", "-S", *spellings], capture_output=True, text=True).stdout
    if not found:
        raise SystemExit(f"wheel: no Debian package holds {library}, so its terms are unknown")
    fields = "${Package} ${source:Package} ${source:Version}"
    command = ["dpkg-query", "-W", "-f", fields, found.partition(": ")[0]]
    return subprocess.check_output(command, text=True).split()


def write(libraries: list[Path], system: str, folder: Path) -> None:
    """Copies the libraries' terms into `folder`, and refuses any that have not been looked at."""
    folder.mkdir(parents=True)
    notice = PREFACE.format(system=system)
    for library in sorted(libraries):
        package, source, version = package_of(library)
        if source not in PERMISSIVE | LESSER_GPL:
            raise SystemExit(f"wheel: {library} is from {source}, which {__file__} does not allow")
        terms = Path(f"/usr/share/doc/{package}/copyright").read_text()
        (folder / source).write_text(terms)
        cited = re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", terms)
        for text in Path("/usr/share/common-licenses").iterdir():
            if text.name in cited:
                shutil.copyfile(text, folder / text.name)
        notice += f"{library.name:32}{source}={version}{'  (LGPL)' * (source in LESSER_GPL)}\n"
    (folder / "NOTICE").write_text(notice)
