use super::*;

const PEOPLE: &[(&str, TypeKind)] = &[("id", INT), ("name", TEXT), ("score", INT)];
const TEXTS: &[(&str, TypeKind)] = &[("a", TEXT), ("b", TEXT), ("c", TEXT)];
const LENIENT: Pairs<'static> = &[("csv.ignore-parse-errors", "true")];

#[test]
fn ordinary_files_need_no_options() {
    for content in [
        "1,Ada,10\n2,,\n",
        "1,Ada,10\r\n2,,",
        "1,Ada,10\r2,,\r",
        "\n1,Ada, 10 \n\r\n  \n2,\"\",\"\"\n\n",
        "\u{feff}id,name,score\n1,Ada,10.0\n2,,\n",
        "\u{feff}\n\"Score\", NAME ,Id\r\n10,\"Ada\",1\r\n,,2\r\n",
        "id,name,score,\n1,Ada,10,\n2,,,\n",
    ] {
        assert_eq!(decode("csv", PEOPLE, &[], content).unwrap(), ["1|Ada|10", "2||NULL"], "{content:?}");
    }
    for content in ["", "\n\n", "\u{feff}", "id,name,score"] {
        assert_eq!(decode("csv", PEOPLE, &[], content).unwrap(), [""; 0], "{content:?}");
    }
}

#[test]
fn only_a_row_of_all_the_names_above_the_data_is_a_header() {
    assert_eq!(decode("csv", TEXTS, &[], "a,b,x\na,b,c\n").unwrap(), ["a|b|x", "a|b|c"]);
    assert_eq!(decode("csv", TEXTS, &[], "a,a,b\n").unwrap(), ["a|a|b"]);
    assert_eq!(decode("csv", &[("a", INT), ("A", INT)], &[], "A,a\n1,2\n").unwrap(), ["2|1"]);
    assert_fails(
        decode("csv", PEOPLE, &[], "id,name,points\n1,Ada,10\n"),
        "a header must name every column, and this lacks \"score\"",
    );
}

#[test]
fn quotes_and_escapes() {
    let content = "\"x,\"\"y\"\"\n\",5\" nail,\"z\"  \n";
    assert_eq!(decode("csv", TEXTS, &[], content).unwrap(), ["x,\"y\"\n|5\" nail|z"]);
    let escapes = [("csv.escape-character", "\\"), ("csv.null-literal", "\\N")];
    assert_eq!(decode("csv", TEXTS, &escapes, "x\\,\\\ny\\t,\"q\\\"r\"\"s\",\\N\n").unwrap(), ["x,\ny\t|q\"r\"s|NULL"]);
    assert_eq!(decode("csv", TEXTS, &[("csv.trim-spaces", "true")], " x , \"y\" ,\" z \" \n").unwrap(), ["x|y| z "]);
    assert_eq!(decode("csv", TEXTS, &[("csv.field-delimiter", "§")], "£1§\"§\"§°\n").unwrap(), ["£1|§|°"]);
    assert_eq!(decode("csv", TEXTS, &[("csv.field-delimiter", "\\u0001")], "x\u{1}y\u{1}z\n").unwrap(), ["x|y|z"]);
    assert_eq!(
        decode("csv", TEXTS, &[("csv.allow-comments", "true")], "# \"\nc,b,a\n #\nx,#y,z\n#").unwrap(),
        ["z|#y|x"]
    );
}

#[test]
fn timestamps_in_either_spelling() {
    let columns = [("wall", TypeKind::Timestamp(3)), ("instant", TypeKind::TimestampLtz(6))];
    let content = "2024-05-06T07:08:09.1239,2024-05-06 07:08:09.000001Z\n\
        2024-05-06 07:08:09+02:00,2024-05-06T07:08:09\n2024-05-06,2024-05-06T07:08-0130\n";
    let expected = [
        "2024-05-06 07:08:09.123|2024-05-06 07:08:09.000001",
        "2024-05-06 05:08:09.000|2024-05-06 06:08:09.000000",
        "2024-05-06 00:00:00.000|2024-05-06 08:38:00.000000",
    ];
    assert_eq!(decode("csv", &columns, &[], content).unwrap(), expected);
}

#[test]
fn timestamps_in_one_minute() {
    let columns = [("instant", TypeKind::TimestampLtz(3))];
    let seconds = ["01.002", "59.999", "03.004Z", "05.006+02:00", "07.0089", "60.000", "0x.000"];
    let content = seconds.map(|second| format!("1969-12-31 23:59:{second}\n")).concat() + "1969-12-31 23:58:09.000";
    let expected = [
        "22:59:01.002",
        "22:59:59.999",
        "23:59:03.004",
        "21:59:05.006",
        "22:59:07.008",
        "NULL",
        "NULL",
        "22:58:09.000",
    ];
    let rows = decode("csv", &columns, LENIENT, content).unwrap();
    assert_eq!(rows.iter().map(|row| row.trim_start_matches("1969-12-31 ")).collect::<Vec<_>>(), expected);
}

#[test]
fn numbers_of_every_length() {
    let columns = [("n", TypeKind::BigInt), ("d", TypeKind::Decimal { precision: 38, scale: 3 })];
    let (mut content, mut expected) = (String::new(), Vec::new());
    for length in 1..=19 {
        let digits = &"9081726354091827364"[..length];
        for (fraction, shown) in
            [("", ".000"), (".", ".000"), (".5", ".500"), (".25", ".250"), (".125", ".125"), (".0625", ".063")]
        {
            content += &format!("-{digits},{digits}{fraction}\n");
            expected.push(format!("-{digits}|{digits}{shown}"));
        }
        for (at, neighbour) in (0..length).flat_map(|at| [(at, '/'), (at, ':')]) {
            let broken = format!("{}{neighbour}{}", &digits[..at], &digits[at + 1..]);
            content += &format!("{broken},{broken}.125\n");
            expected.push("NULL|NULL".into());
        }
    }
    assert_eq!(
        decode("csv", &columns, LENIENT, content + "+7,.5").unwrap(),
        [expected, vec!["7|0.500".into()]].concat()
    );
}

#[test]
fn a_fault_is_reported_with_its_line_column_and_text() {
    for (content, expected) in [
        (
            &b"id,name,score\n1,\"A\nda\",10\r\n\n2,Bo,many\n"[..],
            "line 5: column \"score\": cannot read \"many\" as INT",
        ),
        (b"1,Ada,x\ny,Bo,2\n", "line 1: column \"score\""),
        (
            b"1,Ada,1\r2,Bo,2147483648\r",
            "line 2: column \"score\": cannot read \"2147483648\" as INT (hint: the number does not fit",
        ),
        (b"1,Ada,1.5\n", "cannot read \"1.5\" as INT"),
        (b"1,Ada,1.000\n", "cannot read \"1.000\" as INT"),
        (
            b"1,Ada,1\n2,Andr\xe9,2\n",
            "line 2: column \"name\": cannot read \"Andr\\xe9\" as STRING (hint: the text is not UTF-8",
        ),
        (b"1,Ada,1\n2,Bo\n", "line 2: the row has 2 cells, not 3"),
        (b"1,Ada,1,2\n", "line 1: the row has 4 cells, not 3"),
        (b"1;Ada;1\n", "try 'csv.field-delimiter' = ';'"),
        (b"1,Ada,1\n2,\"Bo,2\n3,Cy,3\n", "line 2: a quote is never closed"),
        (b"1,\"A\"da,1\n", "line 1: text follows a closing quote"),
        (b"\xff\xfe1\0", "is in UTF-16"),
    ] {
        assert_fails(decode("csv", PEOPLE, &[], content), expected);
    }
    assert_fails(decode("csv", &[("ok", TypeKind::Boolean)], &[], "maybe\n"), "cannot read \"maybe\" as BOOLEAN");
    let nested = [("id", INT), ("list", array(INT))];
    assert_fails(
        decode("csv", &nested, &[], "1,1;2\n2,\n3,4;x\n"),
        "line 3: column \"list\": cannot read \"x\" as INT",
    );
}

#[test]
fn ignoring_errors_costs_only_the_bad_value_or_line() {
    let content = "1,Ada,x\n2,Bo\n3,Cy,3,3\n4,\"Di,4\n5,\"Ed\",5\n6,\"Flo,6\n7,Gus,7";
    assert_eq!(decode("csv", PEOPLE, LENIENT, content).unwrap(), ["1|Ada|NULL", "2|Bo|NULL", "5|Ed|5", "7|Gus|7"]);
}

#[test]
fn a_null_in_a_not_null_column_is_a_fault() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "1,Ada,10\n,Bo,20\n").unwrap();
    let read = |options| {
        let mut table = file_table(PEOPLE, file.path(), "csv", options);
        table.columns[0].ty.nullable = false;
        Scan::all(&table).rows()
    };
    assert_fails(read(&[]), "line 2: column \"id\": there is no value");
    assert_eq!(read(LENIENT).unwrap(), ["1|Ada|10"]);
}
