"""Checks the rules that keep the source easy to extend. CONTRIBUTING.md gives their reasons.

Run it from the top of the repository, with the source files as its arguments.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from pathlib import PurePosixPath as Name

# A folder of parallel/ may include only itself and those before it.
LAYERS = ["target", "ir", "blocks", "plan", "passes", "dense", "tables", "analysis", "step", "partition"]
# Only these may name an exchange. All other code asks for its traits or its rules.
NAME_EXCHANGES = re.compile(
    r"parallel/tables/exchanges/|runtime/stages/|graph/exchange\.h|parallel/plan/placement\.h"
    r"|strategies/(pins|baselines)\.cpp|driver/options\.cpp"
)
MOST_FILES_IN_A_FOLDER = 30
MOST_FILES_THAT_NAME_SPARSECORE = 15


def faults(sources: dict[str, str]) -> Iterator[str]:
    for name, text in sources.items():
        parts = Name(name).with_suffix("").parts
        if parts[0] == "parallel":
            for layer in re.findall(r'#include "parallel/(\w+)', text):
                if LAYERS.index(layer) > LAYERS.index(parts[1]):
                    yield f"{name}: {parts[1]} comes before {layer}, and may not include it"
        if not NAME_EXCHANGES.match(name) and re.search(r'\bExchange::|#include "parallel/tables/exchanges/', text):
            yield f"{name}: it names an exchange; ask `traits_of` or `rules_of` instead"
    for folder, count in Counter(Name(name).parent for name in sources).items():
        if count > MOST_FILES_IN_A_FOLDER:
            yield f"{folder}: it has {count} source files, and the limit is {MOST_FILES_IN_A_FOLDER}"
    naming = [name for name, text in sources.items() if "/sparsecore/" not in name and "sparsecore" in text.lower()]
    if len(naming) > MOST_FILES_THAT_NAME_SPARSECORE:
        yield f"SparseCore is named in {len(naming)} files outside its folders: {', '.join(naming)}"


if __name__ == "__main__":
    product = [Name(name) for name in sys.argv[1:] if Name(name).parts[0] not in ("tests", "benchmarks", "scripts")]
    sys.exit("\n".join(faults({str(name): Path(name).read_text() for name in product})) or 0)
