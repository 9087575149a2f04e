"""The programs that are published, and their copies in the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ane_cosim.sim.cache import cache_folder
from ane_golden import InputError, MismatchError, ToolError

PUBLIC_URL = (
    "https://raw.githubusercontent.com/tinygrad/tinygrad/"
    "aae2e35208809c677c4a1827777031b61a517585/ane/ops/"
)
"""In tinygrad's history (MIT)."""
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    name: str
    sha256: str


DOWNLOADS = (
    Download("concat.hwx", "745f5ad913ff52c96bee35246ae604ec8b5f050cf45e148672bd046329bb0b6a"),
    Download("conv.hwx", "6278589577111b84077e4c41041312b9c3add088a2e5c00c6ef755bc26136d8a"),
    Download("gemm.hwx", "a84bc04d56496276afcb525aa1c804ee19c64c9890bc56f406c985519bfaa61b"),
    Download("relu.hwx", "e93256fe203fe02bb969221a7273d15e66c2c265b50d9821fa561dc82bab19bf"),
    Download("sigmoid.hwx", "03ca267eff4c763f32baeeb7d7aa651ef88ee334b3c42a08438acbf22911b789"),
    Download("sum.hwx", "7def5f8246c9a3bf319ac8b356eee19c6636802584d6ea06a2e5dde515d693cb"),
)


def download_folder() -> Path:
    return cache_folder().parent / "corpus"


def fetched() -> list[Path]:
    """The downloads that the cache has."""
    paths = (download_folder() / download.name for download in DOWNLOADS)
    return [path for path in paths if path.is_file()]


def fetch(url: str = PUBLIC_URL, downloads: Sequence[Download] = DOWNLOADS) -> Iterator[Path]:
    """Yield each file's place in the cache, once it has the right hash there.

    `url` is the folder that holds them. A file that is there already is not downloaded again.
    """
    import pooch

    if not url.startswith(("http://", "https://")):
        raise InputError(f"cannot download from {url!r}: give an http:// or https:// address")
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    for download in downloads:
        source = f"{url.rstrip('/')}/{download.name}"
        known = f"sha256:{download.sha256}"
        try:
            path = pooch.retrieve(source, known, download.name, download_folder(), None, downloader)
        except OSError as error:  # the errors of requests are among these
            raise ToolError(f"cannot download {source} to {download_folder()}: {error}") from error
        except ValueError as error:
            raise MismatchError(
                f"{source} does not have the SHA-256 {download.sha256}, so it was not kept"
            ) from error
        yield Path(path)
