use super::*;

fn generated(columns: &[(&str, TypeKind)], options: Pairs<'_>) -> Table {
    table(columns, &[&[("connector", "datagen")], options].concat())
}

#[test]
fn sequences_give_each_value_once_at_any_parallelism() {
    let options = [
        ("fields.n.kind", "sequence"),
        ("fields.n.start", "-2"),
        ("fields.n.end", "100"),
        ("fields.r.text.kind", "sequence"),
        ("fields.r.text.start", "10"),
        ("fields.r.text.end", "16"),
    ];
    let scan = Scan::all(&generated(&[("r", row(&[("text", TEXT)])), ("n", INT)], &options));
    for parallelism in [1, 3, 20] {
        let splits = scan.source.splits(parallelism, RowOrder::Matters).unwrap();
        let mut rows: Vec<_> = splits.into_iter().flat_map(|split| scan.read(split, 2, true).unwrap()).collect();
        rows.sort();
        assert_eq!(rows, (0..7).map(|row| format!("({})|{}", row + 10, row - 2)).collect::<Vec<_>>());
    }
}

#[test]
fn random_values_keep_to_their_options() {
    let columns = [
        ("n", INT),
        ("price", TypeKind::Decimal { precision: 3, scale: 1 }),
        ("s", TEXT),
        ("gone", INT),
        ("m", map(INT)),
    ];
    let options = [
        ("number-of-rows", "20"),
        ("rows-per-second", "5"),
        ("fields.n.min", "7"),
        ("fields.n.max", "7"),
        ("fields.price.min", "99.9"),
        ("fields.price.max", "100"),
        ("fields.s.length", "0"),
        ("fields.gone.null-rate", "1"),
        ("fields.m.key.length", "0"),
        ("fields.m.value.min", "2147483647"),
    ];
    let scan = Scan::all(&generated(&columns, &options));
    assert_eq!(scan.rows().unwrap(), ["7|99.9||NULL|{=2147483647}"; 20]);
    assert_eq!(scan.source.rate_limit(), Some(5.0));
}

#[test]
fn options_that_do_not_fit_a_column_are_refused() {
    let columns = [("n", TypeKind::TinyInt), ("s", TypeKind::Varchar(5)), ("list", array(TEXT))];
    for (options, expected) in [
        (&[("fields.n.max", "128")][..], "\"fields.n.max\" must be a number that fits TINYINT"),
        (&[("fields.n.min", "2"), ("fields.n.max", "1")], "must not be less than the min"),
        (&[("fields.n.kind", "sequence"), ("fields.n.start", "1")], "\"fields.n.end\" is missing"),
        (&[("fields.s.length", "6")], "must be a length that fits VARCHAR(5)"),
        (&[("fields.s.min", "1")], "unknown option \"fields.s.min\""),
        (&[("fields.list.length", "1000000000")], "the limit of 64 MiB"),
    ] {
        assert_fails(registry().source(&generated(&columns, options)), expected);
    }
}
