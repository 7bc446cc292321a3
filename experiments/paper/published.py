"""Test figures in %, from Tsirigotis et al. (2023). None stands where the paper has none."""

# By data set, then by method and the rule closest to how the paper's figure was selected.
# A list follows the columns of our table.
COMPARISONS: dict[str, dict[tuple[str, str], list[float | None]]] = {
    "cmnist": {
        ("group_dro", "true_groups"): [63.12, 68.78, 76.30, 84.20],
        ("lff", "true_groups"): [52.50, 61.89, 71.03, 80.57],
        ("dfa", "true_groups"): [65.22, 81.73, 84.79, 89.66],
        ("lc", "true_groups"): [71.25, 82.25, 86.21, 91.16],
        ("erm", "accuracy"): [35.19, 52.09, 65.86, 82.17],
        ("ula", "cells"): [75.13, 81.80, 84.79, 92.79],
    },
    "ccifar10": {
        ("group_dro", "true_groups"): [33.44, 38.30, 45.81, 57.32],
        ("lff", "true_groups"): [28.57, 33.07, 39.91, 50.27],
        ("dfa", "true_groups"): [29.95, 36.49, 41.78, 51.13],
        ("lc", "true_groups"): [34.56, 37.34, 47.81, 54.55],
        ("erm", "accuracy"): [23.08, 25.82, 30.06, 39.42],
        ("ula", "cells"): [34.39, 62.49, 63.88, 74.49],
    },
    "waterbirds": {
        ("group_dro", "true_groups"): [93.5, 91.4],
        ("erm", "true_groups"): [97.6, 86.7],
        ("lff", "true_groups"): [97.5, 75.2],
        ("jtt", "true_groups"): [93.6, 86.0],
        ("lc", "true_groups"): [None, 90.5],
        ("erm", "accuracy"): [97.3, 72.6],
        ("early_stopped", "early_cells"): [97.5, 78.5],
        ("masktune", "cells"): [93.0, 86.4],
        ("ula", "cells"): [91.5, 86.1],
    },
    "celeba": {
        ("group_dro", "true_groups"): [92.9, 88.9],
        ("erm", "true_groups"): [93.1, 77.8],
        ("lff", "true_groups"): [86.0, 77.2],
        ("jtt", "true_groups"): [88.0, 81.1],
        ("lc", "true_groups"): [None, 88.1],
        ("erm", "accuracy"): [95.6, 47.2],
        ("early_stopped", "early_cells"): [88.0, 78.9],
        ("masktune", "cells"): [91.3, 78.0],
        ("ula", "cells"): [93.9, 86.5],
    },
    "smpi3d": {
        ("group_dro", "true_groups"): [31.23, 46.01, 69.68, 82.18],
        ("erm", "accuracy"): [31.94, 47.68, 71.94, 83.10],
        ("jtt", "cells"): [31.89, 48.93, 67.78, 83.31],
        ("lc_unmixed", "cells"): [31.29, 45.01, 61.67, 94.62],
        ("ula", "cells"): [59.58, 80.53, 91.11, 98.05],
    },
}

# Table 4, on cCIFAR10 at 1%.
PRETRAINING = {
    "erm": 25.82,
    "group_dro": 38.30,
    "moco": 62.49,
    "byol": 59.73,
    "barlow_twins": 50.08,
}

# Table 6: the class on validation and on test data, then the bias on each.
PROBES = {
    "cmnist": [98.86, 27.01, 99.88, 96.04],
    "ccifar10": [98.93, 36.53, 99.60, 82.05],
    "smpi3d": [98.19, 66.08, 99.91, 87.22],
    "celeba": [94.01, 75.44, 95.74, 90.60],
}
