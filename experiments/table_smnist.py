"""uLA and ERM on the systematic split of coloured MNIST. Stop it at any time; it continues."""

from experiments.accuracy_table import accuracy_table, table_parser


def main() -> None:
    parser = table_parser(__doc__, "smnist", seeds=5)
    parser.add_argument("--colors", type=int, nargs="+", default=[2, 5])
    arguments = parser.parse_args()
    columns = {f"{count} colours": count for count in arguments.colors}
    print(accuracy_table(arguments, ("ula", "erm"), "data.colors_per_class", columns))


if __name__ == "__main__":
    main()
