"""Small data sets in the layouts of Waterbirds, CelebA and the DFA download.

Each writer takes the data root and returns it. An image's red channel tells its label and its
green channel its bias, which `painted` reads back.
"""

import numpy as np
from PIL import Image

ATTRIBUTES = """
5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose Black_Hair
Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee Gray_Hair
Heavy_Makeup High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard Oval_Face
Pale_Skin Pointy_Nose Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair Wavy_Hair
Wearing_Earrings Wearing_Hat Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young
""".split()  # noqa: SIM905

_GROUPS = [(0, 0), (0, 1), (1, 0), (1, 1)]
# (split, label, bias): 48 biased training rows, then 16 balanced rows twice.
ROWS = [
    (split, *group)
    for split, counts in enumerate([(26, 4, 2, 16), (4, 4, 4, 4), (4, 4, 4, 4)])
    for group, count in zip(_GROUPS, counts, strict=True)
    for _ in range(count)
]


def painted(images, num_classes=2):
    """The labels and the bias that the pixels show."""
    levels = np.rint((images[:].mean(axis=(1, 2)) - 20) * (num_classes - 1) / 216).astype(int)
    return levels[:, 0], levels[:, 1]


def _write_image(path, size, label, bias, rng, num_classes=2):
    pixels = np.empty((*size, 3), np.uint8)
    pixels[..., :2] = 20 + 216 * np.array([label, bias]) // (num_classes - 1)
    pixels[..., 2] = rng.integers(100, 156, (size[0], 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _write_lines(path, lines, end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode())


def write_waterbirds(root):
    rng = np.random.default_rng(0)
    folder = root / "waterbirds"
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for number, (split, label, bias) in enumerate(rng.permutation(ROWS), start=1):
        species = ("009.Brewer_Blackbird", "059.California_Gull")[label]
        name = f"{species}/{species[4:]}_{number:04}_{rng.integers(99999)}.jpg"
        place = ("/b/bamboo_forest", "/o/ocean")[bias]
        lines.append(f"{number},{name},{label},{split},{bias},{place}/{number:08}.jpg")
        _write_image(folder / name, rng.integers(40, 70, 2), label, bias, rng)
    _write_lines(folder / "metadata.csv", lines)
    return root


def write_celeba(root, kaggle=False):
    rng = np.random.default_rng(0)
    folder = root / "celeba"
    images = folder / "img_align_celeba" / ("img_align_celeba" if kaggle else "")
    rows = sorted(rng.permutation(ROWS).tolist(), key=lambda row: row[0])
    values = rng.choice([-1, 1], (len(rows), len(ATTRIBUTES)))
    attributes, partition = [], []
    for index, (split, label, bias) in enumerate(rows):
        name = f"{index + 1:06}.jpg"
        values[index, ATTRIBUTES.index("Blond_Hair")] = 2 * label - 1
        values[index, ATTRIBUTES.index("Male")] = 2 * bias - 1
        attributes.append(" ".join([name, *(f"{value:2}" for value in values[index])]))
        partition.append(f"{name} {split}")
        _write_image(images / name, (218, 178), label, bias, rng)
    header = " ".join(ATTRIBUTES) + " "
    if kaggle:
        for stem, lines in (
            ("list_attr_celeba", [f"image_id {header}", *attributes]),
            ("list_eval_partition", ["image_id partition", *partition]),
        ):
            _write_lines(folder / f"{stem}.csv", [",".join(line.split()) for line in lines], "\r\n")
    else:
        _write_lines(folder / "list_attr_celeba.txt", [str(len(rows)), header, *attributes], "\r\n")
        _write_lines(folder / "list_eval_partition.txt", partition)
    return root


def write_dfa(root, name, ratio="5"):
    """50 training and 20 validation images, and a test image for each of the 100 groups."""
    rng = np.random.default_rng(0)
    folder, side = (root / "cmnist", 28) if name == "cmnist" else (root / "cifar10c", 32)
    groups = [(label, bias) for label in range(10) for bias in range(10)]
    aligned = [(label, label) for label in range(10)]
    for part, members in {
        "test": groups,
        f"{ratio}pct/align": aligned * 4,
        f"{ratio}pct/conflict": [(label, (label + 3) % 10) for label in range(10)],
        f"{ratio}pct/valid": aligned * 2,
    }.items():
        is_flat = name == "cmnist" and part.endswith("valid")
        for number, (label, bias) in enumerate(members):
            path = folder / part / ("" if is_flat else str(label)) / f"{number}_{label}_{bias}.png"
            _write_image(path, (side, side), label, bias, rng, num_classes=10)
    return root
