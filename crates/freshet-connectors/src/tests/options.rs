use super::*;
use crate::{Carrier, Kind, OptionSpec, Use};

#[test]
fn a_wrong_option_is_named_with_what_was_meant() {
    for (options, expected) in [
        (&[("connector", "filesytem")][..], "did you mean \"filesystem\""),
        (&[("format", "jsno")], "did you mean \"json\""),
        (
            &[("csv.field-delimeter", ";")],
            "unknown option \"csv.field-delimeter\" (hint: did you mean \"csv.field-delimiter\"",
        ),
        (&[("null-literal", "NA")], "did you mean \"csv.null-literal\""),
        (&[("json.ignore-parse-errors", "true")], "did you mean \"csv.ignore-parse-errors\""),
        (&[("csv.field-delimiter", "||")], "\"csv.field-delimiter\" must be one character"),
        (&[("csv.allow-comments", "yes")], "must be one of 'true', 'false'"),
        (&[("connector", "$pasted")], "must be one of"),
        (&[("password", "**'*")], "\"password\" has stars in place of its secret"),
        (&[("path", "s3://ann:******@bucket/key")], "\"path\" has stars in place of its secret"),
        (&[("scan.rate-limit", "0")], "\"scan.rate-limit\" must be a number above 0"),
        (&[("path", "hdfs://host/key")], "\"path\" must be a local path"),
        (&[("path", "s3://user@bucket/key")], "\"path\" must be a local path"),
        (&[("path", "s3://bucket/a/../b")], "\"path\" cannot have an empty part"),
        (&[("source.monitor-interval", "0 s")], "\"source.monitor-interval\" must be a duration above 0"),
    ] {
        assert_fails(registry().source(&file_table(&[("n", INT)], Path::new("in"), "csv", options)), expected);
    }
    assert_fails(registry().source(&table(&[("n", INT)], &[("conector", "print")])), "did you mean \"connector\"");
    assert_fails(registry().source(&table(&[("n", INT)], &[("connector", "print")])), "can only be written");
    assert_fails(registry().sink(&table(&[("n", INT)], &[("connector", "datagen")])), "can only be read");
}

/// A table of `connector` with its required and usual options, but for one.
fn filled_in(connector: &str, specs: &[OptionSpec], without: &str) -> Table {
    let value = |spec: &OptionSpec| match (spec.name, spec.kind) {
        (_, Kind::Format(_)) => "json",
        (_, Kind::Number | Kind::Duration) => "1",
        (_, Kind::Choice(choices)) => spec.default.unwrap_or(choices[0]),
        ("url", _) if connector == "jdbc" => "jdbc:mysql://host/db",
        ("url", _) => "https://host:1",
        _ => "name",
    };
    let set = specs.iter().filter(|spec| (spec.required || spec.usual) && spec.name != without);
    let options: Vec<_> = set.map(|spec| (spec.name, value(spec))).chain([("connector", connector)]).collect();
    let mut table = table(&[("k", TEXT), ("v", INT)], &options);
    table.options.remove("source.monitor-interval");
    Table { primary_key: matches!(connector, "upsert-kafka" | "prometheus").then(|| vec![0]), ..table }
}

#[test]
fn what_a_connector_declares_is_enough_for_each_of_its_uses() {
    let put_to = |usage: Use, table: &Table| match usage {
        Use::Source => registry().source(table).map(drop),
        Use::Sink => registry().sink(table).map(drop),
        Use::Lookup => registry().lookup(table, &[0]).map(drop),
    };
    for (name, uses, specs) in Registry::connectors() {
        for usage in [Use::Source, Use::Sink] {
            assert_eq!(put_to(usage, &filled_in(name, &specs, "")).is_ok(), uses.contains(&usage), "{name}: {usage:?}");
        }
        for &usage in uses {
            put_to(usage, &filled_in(name, &specs, "")).unwrap_or_else(|error| panic!("{name}: {usage:?}: {error}"));
            for spec in specs.iter().filter(|spec| spec.required && spec.only_for().is_none_or(|only| only == usage)) {
                assert_fails(put_to(usage, &filled_in(name, &specs, spec.name)), spec.name);
            }
        }
    }
}

#[test]
fn a_format_is_offered_only_where_it_can_be_held() {
    for (format, only, specs) in Registry::formats() {
        for (connector, carrier) in [("filesystem", Carrier::Files), ("kafka", Carrier::Messages)] {
            let (.., own) = Registry::connectors().find(|(name, ..)| *name == connector).unwrap();
            let mut table = filled_in(connector, &own, "");
            table.columns.truncate(1);
            table.options.insert("format".into(), format.into());
            let needed = specs.iter().filter(|spec| spec.required || spec.usual);
            table.options.extend(needed.map(|spec| (format!("{format}.{}", spec.name), "https://host".into())));
            let read = registry().source(&table);
            assert_eq!(read.is_ok(), only.is_none_or(|only| only == carrier), "{format} in {connector}: {read:?}");
        }
    }
}

/// `UPDATE_EXPECT=1` rewrites the manual's tables.
#[test]
fn the_manual_lists_every_option() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    for (name, specs) in Registry::options() {
        let header = format!("| Option of {name} | Default | Meaning |\n| --- | --- | --- |\n");
        let mut pages = fs::read_dir(&docs).unwrap().map(|page| page.unwrap().path());
        let path = pages.find(|page| fs::read_to_string(page).is_ok_and(|text| text.contains(&header)));
        let path = path.unwrap_or_else(|| panic!("the manual lacks:\n{header}"));
        let mut manual = fs::read_to_string(&path).unwrap();
        let start = manual.find(&header).unwrap() + header.len();
        let end = start
            + manual[start..]
                .split_inclusive('\n')
                .take_while(|line| line.starts_with('|'))
                .map(str::len)
                .sum::<usize>();
        let row = |spec: &OptionSpec| {
            format!(
                "| `{}` | {} | {} |\n",
                spec.name,
                spec.default
                    .map_or(if spec.required { "Required" } else { "" }.into(), |default| format!("`{default}`")),
                spec.description
            )
        };
        manual.replace_range(start..end, &specs.iter().map(row).collect::<String>());
        expect_test::expect_file![path].assert_eq(&manual);
    }
}
