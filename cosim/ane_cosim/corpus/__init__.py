"""Programs from Apple's compiler. They are other people's files, and none is shipped."""

from ane_cosim.corpus.downloads import DOWNLOADS, Download, fetch, fetched
from ane_cosim.corpus.references import Reference, program_files, reference_folder
from ane_cosim.corpus.running import CorpusResult, run_corpus

__all__ = [
    "DOWNLOADS",
    "CorpusResult",
    "Download",
    "Reference",
    "fetch",
    "fetched",
    "program_files",
    "reference_folder",
    "run_corpus",
]
