"""Time every feature through the widgets, the command line and Python: python everything.py [DATA]

Each script also runs alone, and says what it measures. Those that need real data are passed over without DATA.
"""

import os
import subprocess
import sys
from pathlib import Path

ON_MADE_DATA = ("classify_speed", "classify_widget", "formats", "scene", "cohort", "annotating", "measuring_at_size")
ON_MADE_DATA += ("killing",)
ON_REAL_DATA = ("rounds", "rare_label", "deep_features", "shared_classes", "quality_control", "objects", "teaching")

if __name__ == "__main__":
    data = sys.argv[1:2]
    # Peers run at full speed only where OpenBLAS may choose its own kernels.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    failed = []
    for script in ON_MADE_DATA + (ON_REAL_DATA if data else ()):
        print(f"\n## {script}", flush=True)
        if subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{script}.py"), *data], env=environment, check=False
        ).returncode:
            failed.append(script)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
