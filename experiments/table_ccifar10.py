"""uLA+, uLA and ERM on corrupted CIFAR-10. Stop it at any time; it continues."""

from experiments.accuracy_table import accuracy_table, table_parser


def main() -> None:
    parser = table_parser(__doc__, "ccifar10:small", seeds=5)
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.05])
    arguments = parser.parse_args()
    columns = {f"{100 * ratio:g}%": ratio for ratio in arguments.ratios}
    print(accuracy_table(arguments, ("ula_plus", "ula", "erm"), "data.conflict_ratio", columns))


if __name__ == "__main__":
    main()
