use super::*;

const PROTOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/peers/protos");

fn subject(file: &str, class: &str, columns: Columns<'_>, options: Pairs<'_>) -> Subject {
    let file = Path::new(PROTOS).join(file);
    Subject::new(
        "protobuf",
        columns,
        &[&[("schema-file", file.to_str().unwrap()), ("message-class-name", class)], options].concat(),
    )
}

fn orders(columns: Columns<'_>, options: Pairs<'_>) -> Subject {
    subject("web_shop.proto", "com.example.WebShop$Order", columns, options)
}

fn line() -> TypeKind {
    row(&[("item", TEXT), ("count", INT)])
}

fn money() -> Vec<(&'static str, TypeKind)> {
    vec![("cents", TypeKind::BigInt), ("currency", TEXT), ("note", TEXT), ("parts", array(INT))]
}

/// With a column for each field.
pub fn whole_orders(file: &str) -> Subject {
    let columns = [
        ("id", TypeKind::BigInt),
        ("name", TEXT),
        ("gift", TypeKind::Boolean),
        ("token", TypeKind::BYTES),
        ("weight", TypeKind::Float),
        ("score", TypeKind::Double),
        ("change", INT),
        ("stock", INT),
        ("hash", TypeKind::Decimal { precision: 20, scale: 0 }),
        ("zone", INT),
        ("state", TEXT),
        ("codes", array(INT)),
        ("tags", array(TEXT)),
        ("lines", array(line())),
        ("totals", map(TypeKind::BigInt)),
        ("placed", TypeKind::TimestampLtz(9)),
        ("price", row(&money())),
        ("address", TEXT),
        ("pickup", line()),
        ("parent", row(&[("id", TypeKind::BigInt)])),
    ];
    subject(file, "com.example.WebShop$Order", &columns, &[])
}

#[test]
fn a_message_is_found_by_its_java_class_or_its_full_name() {
    let find = |class| subject("web_shop.proto", class, &[("item", TEXT)], &[]).decode(&[b""]).map(drop);
    for class in ["com.example.WebShop$Order$Line", "com.example.WebShop.Order.Line", "shop.Order.Line"] {
        find(class).unwrap();
    }
    assert_fails(find("com.example.Order"), "it has common.Money, com.example.WebShop$Order, ");
    assert_fails(find("shop.Order"), "column \"item\": the message shop.Order has no such field");
    assert_fails(orders(&[("name", INT)], &[]).decode(&[b""]).map(drop), "of type string, which does not go with INT");
    assert_fails(orders(&[("codes", INT)], &[]).decode(&[b""]).map(drop), "is repeated");
}

#[test]
fn schema_files_are_bounded_and_kept_to_allowed_folders() {
    let folder = tempfile::tempdir().unwrap();
    let open = |source: &str, allowed: &[&Path]| {
        let path = folder.path().join("thing.proto");
        fs::write(&path, format!("syntax = \"proto3\";\n{source}")).unwrap();
        let mut subject =
            subject(path.to_str().unwrap(), "ThingOuterClass$Thing", &[("n", INT)], &[("import-paths", PROTOS)]);
        subject.setting.paths =
            PathPolicy::restricted(&allowed.iter().map(Into::into).collect::<Vec<_>>(), &[]).unwrap().into();
        subject.decode(&[b""]).map(drop)
    };
    let (source, both) =
        ("import \"common/money.proto\"; message Thing { int32 n = 1; }", [folder.path(), Path::new(PROTOS)]);
    open(source, &both).unwrap();
    open(&format!("// Old line ends\r{source}"), &both).unwrap();
    assert_fails(open(source, &both[..1]), "outside the folders that jobs may use");
    assert_fails(open(source, &both[1..]), "outside the folders that jobs may use");
    assert_fails(open("message Thing { int32 n 1; }", &both), "thing.proto:2:");
    assert_fails(open(&"message M { /* } */ ".repeat(10_000), &both), "nests more than 100 deep");
}

#[test]
fn absent_fields_are_null_or_defaults_as_in_flink() {
    let columns = [("id", INT), ("state", TEXT), ("codes", array(INT)), ("price", row(&money()))];
    let defaults = [("read-default-values", "true")];
    assert_eq!(orders(&columns, &[]).outcomes(&[b""]), ["0|NEW|NULL|NULL"]);
    assert_eq!(orders(&columns, &defaults).outcomes(&[b""]), ["0|NEW|[]|(0, USD, none, [])"]);
    let messages = [&b"\x08\x02"[..], b"\x08\x02\x10\x01\x10\x09", b""];
    let missing = "bad: column \"cents\": not valid protobuf: the field is required";
    for (options, expected) in [
        (&[][..], ["1|NULL|NULL|NULL", "1|EUR|NULL|NULL", missing]),
        (&defaults, ["1|USD|none|[]", "1|EUR|none|[]", missing]),
    ] {
        assert_starts(&subject("common/money.proto", "common.Money", &money(), options).outcomes(&messages), &expected);
    }
}

#[test]
fn the_wire_formats_rules_for_repeats_hold() {
    let columns =
        [("id", TypeKind::TinyInt), ("state", TEXT), ("codes", array(INT)), ("totals", map(INT)), ("pickup", line())];
    let groups = [0x0b; 10_000];
    let messages: [(&[u8], &str); 10] = [
        (b"\x08\x01\x08\x02\x58\x09", "2|UNRECOGNIZED|NULL|NULL|NULL"),
        (b"\x60\x01\x08\x07\x62\x02\x02\x03\x60\x04", "7|NEW|[1, 2, 3, 4]|NULL|NULL"),
        (b"\x7a\x05\x0a\x01a\x10\x01\x7a\0\x7a\x05\x10\x02\x0a\x01a", "0|NEW|NULL|{=0, a=2}|NULL"),
        (b"\x9a\x01\x03\x0a\x01a\x9a\x01\x02\x10\x02", "0|NEW|NULL|NULL|(a, 2)"),
        (b"\x9a\x01\x03\x0a\x01a\x92\x01\0", "0|NEW|NULL|NULL|NULL"),
        (b"\x9a\x01\x03\x0a\x01a\x92\x01\0\x9a\x01\x02\x10\x02", "0|NEW|NULL|NULL|(, 2)"),
        (b"\x0a\x01a\x0b\x08\x01\x0c", "0|NEW|NULL|NULL|NULL"),
        (b"\x60\x01\x08\x80\x01", "ignored: column \"id\": the value 128 does not fit TINYINT"),
        (b"\x62\xff\xff\xff\xff\x0f", "ignored: not valid protobuf: it ends inside a value"),
        (&groups, "ignored: not valid protobuf: recursion limit"),
    ];
    let outcomes = orders(&columns, &[("ignore-parse-errors", "true")]).outcomes(&messages.map(|pair| pair.0));
    assert_starts(&outcomes, &messages.map(|pair| pair.1));
}

#[test]
fn nulls_in_collections_become_defaults_and_the_last_of_a_oneof_counts() {
    let columns = [
        ("tags", array(TEXT)),
        ("lines", array(line())),
        ("pickup", line()),
        ("address", TEXT),
        ("state", TEXT),
        ("stock", TypeKind::BigInt),
    ];
    let subject = orders(&columns, &[("write-null-string-literal", "?")]);
    let write = |json| subject.encode(&subject.rows(&[json]));
    let messages = write(r#"{"tags":[null],"lines":[null],"pickup":{},"address":"a","stock":4294967295}"#).unwrap();
    assert_eq!(subject.outcomes(&messages), ["[?]|[(, 0)]|NULL|a|NEW|4294967295"]);
    assert_fails(
        write(r#"{"state":"LOST"}"#),
        "column \"state\": \"LOST\" is not a value of the protobuf type shop.Order.State",
    );
    assert_fails(write(r#"{"stock":-1}"#), "column \"stock\": -1 is not a value");
}

#[test]
fn random_rows_come_back() {
    let long = TypeKind::BigInt;
    let columns = [
        ("id", long.clone()),
        ("name", TEXT),
        ("score", TypeKind::Double),
        ("change", INT),
        ("hash", long.clone()),
        ("codes", array(INT)),
        ("lines", array(line())),
        ("totals", map(long)),
        ("placed", TypeKind::Timestamp(9)),
        ("parent", row(&[("parent", row(&[("token", TypeKind::BYTES), ("tags", array(TEXT))]))])),
    ];
    let subject = orders(&columns, &[]);
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let batch = subject.random_rows(30, &mut random);
        let messages = subject.encode(&batch).unwrap();
        // NULLs come back as defaults, so all that can be asked is that those give the same values again.
        let read = subject.decode(&messages).unwrap().batch;
        assert_eq!(subject.outcomes(&subject.encode(&read).unwrap()), subject.show(&read));
        for (column, row) in (0..5).chain([8]).flat_map(|column| (0..30).map(move |row| (column, row))) {
            let value = Scalar::at(batch.column(column), row);
            assert!(value == Scalar::Null || value == Scalar::at(read.column(column), row), "seed {seed}: {value:?}");
        }
        assert_isolated(&subject, &messages, &mut random);
    }
}
