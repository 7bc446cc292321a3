"""`python -m ula_jax.main --config=configs/cmnist.py`"""

import sys

from ula_jax.cli import train_main

if __name__ == "__main__":
    sys.exit(train_main())
