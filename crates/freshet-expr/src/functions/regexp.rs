//! Functions of Java's regular expressions. As in Flink, a pattern that is not valid gives NULL, or false.

use arrow_array::Array as _;

use super::nested::{Lists, into_maps};
use super::prelude::*;
use super::search::position_of;
use crate::java::regex::Regex;

pub const FUNCTIONS: &[Function] = &[
    function("REGEXP", "REGEXP(text, regex)", "Whether some part of the text matches.", |call| {
        checked(call.takes(&[Text, Text])?)?.gives(BOOLEAN)
    })
    .prepared(|args| {
        let mut regexes = Compiled::new(&args[1], |regex| if regex.is_empty() { Ok(None) } else { Regex::new(regex) });
        kernel(move |args| {
            let (texts, patterns) = (args.texts(0), args.texts(1));
            args.try_map(|row| {
                regexes.get(patterns, row)?.as_mut().map_or(Ok(false), |regex| regex.is_match(texts.at(row)))
            })
        })
    }),
    function(
        "REGEXP_EXTRACT",
        "REGEXP_EXTRACT(text, regex[, group])",
        "The first match, or a group of it; NULL if none.",
        |call| checked(call.takes_optional(&[Text, Text], &[Integer])?)?.gives_nullable(STRING),
    )
    .prepared(|args| {
        searching(args, &[0], |regex, text, group, out| {
            let found = regex.first(text, group)?.and_then(|found| found.group);
            found.map(|range| &text[range]).push_to(out);
            Ok(())
        })
    }),
    function("REGEXP_SUBSTR", "REGEXP_SUBSTR(text, regex)", "The first match; NULL if none.", |call| {
        call.takes(&[Text, Text])?.forward("REGEXP_EXTRACT")
    }),
    function(
        "REGEXP_EXTRACT_ALL",
        "REGEXP_EXTRACT_ALL(text, regex[, group])",
        "A group, by default the first, of every match.",
        |call| {
            checked(call.takes_optional(&[Text, Text], &[Integer])?)?
                .gives_nullable(TypeKind::Array(STRING.nullable().into()))
        },
    )
    .prepared(|args| {
        searching(args, &[1], |regex, text, group, out| {
            regex
                .for_each(text, group, |found| found.group.map(|range| &text[range]).push_to(&mut out.children()[0]))?;
            out.end_list();
            Ok(())
        })
    }),
    function("REGEXP_COUNT", "REGEXP_COUNT(text, regex)", "How many matches there are.", counting).prepared(|args| {
        searching(args, &[0], |regex, text, _, out| {
            let mut count = 0;
            regex.for_each(text, 0, |_| count += 1).map(|()| out.push_int(count))
        })
    }),
    function("REGEXP_INSTR", "REGEXP_INSTR(text, regex)", "Where the first match starts, or 0.", counting).prepared(
        |args| {
            searching(args, &[0], |regex, text, _, out| {
                out.push_int(regex.first(text, 0)?.map_or(0, |found| position_of(text.as_bytes(), found.whole.start)));
                Ok(())
            })
        },
    ),
    function(
        "REGEXP_REPLACE",
        "REGEXP_REPLACE(text, regex, new)",
        "With `new` in place of every match. `new` is plain text: `$1` is not a group.",
        |call| checked(call.takes(&[Text, Text, Text])?)?.gives_nullable(STRING),
    )
    .prepared(replace),
    function(
        "STR_TO_MAP",
        "STR_TO_MAP(text[, between_pairs, within_pair])",
        "Splits text into a map, at two regular expressions that are `,` and `=` by default.",
        |mut call| {
            if call.args.len() == 1 {
                call.args.extend([",", "="].map(literal::string));
            }
            let kind = TypeKind::Map(STRING.nullable().into(), STRING.nullable().into());
            call.takes(&[Text, Text, Text])?.gives_nullable(kind)
        },
    )
    .prepared(to_map)
    .fails_if(|expr| expr.args()[1..].iter().any(|regex| regex.as_literal().is_none())),
];

/// Refuses a literal pattern that cannot be run.
fn checked(call: Call) -> Result<Call> {
    call.args[1].as_text().map(Regex::new).transpose().map_err(Error::invalid)?;
    Ok(call)
}

fn compiled(regex: &Expr) -> Compiled<Option<Regex>> {
    Compiled::new(regex, if regex.as_text().is_some() { Regex::remembering } else { Regex::new })
}

fn counting(call: Call) -> Result<Expr> {
    checked(call.takes(&[Text, Text])?)?.gives_nullable(Int)
}

/// A kernel of `(text, regex[, group])` that is NULL if the pattern is not valid or has no such group.
fn searching(
    args: &[Expr],
    default_group: &'static [i64; 1],
    search: impl Fn(&mut Regex, &str, usize, &mut freshet_data::ColumnBuilder) -> Result<(), Fault> + Send + 'static,
) -> Result<Kernel> {
    let mut regexes = compiled(&args[1]);
    kernel(move |args| {
        let (texts, patterns, groups) = (args.texts(0), args.texts(1), args.ints_or(2, default_group));
        args.build(|row, out| {
            match (regexes.get(patterns, row)?, usize::try_from(groups.at(row))) {
                (Some(regex), Ok(group)) if group <= regex.groups() => search(regex, texts.at(row), group, out)?,
                _ => out.push_null(),
            }
            Ok(())
        })
    })
}

fn replace(args: &[Expr]) -> Result<Kernel> {
    let mut regexes = compiled(&args[1]);
    kernel(move |args| {
        let (texts, patterns, replacements) = (args.texts(0), args.texts(1), args.octets(2));
        args.try_write(|row, out| {
            let Some(regex) = regexes.get(patterns, row)? else { return Ok(false) };
            let (text, mut copied) = (texts.at(row), 0);
            regex.for_each(text, 0, |found| {
                out.extend_from_slice(&text.as_bytes()[copied..found.whole.start]);
                crate::kernel::append(out, replacements.at(row));
                copied = found.whole.end;
            })?;
            out.extend_from_slice(&text.as_bytes()[copied..]);
            Ok(true)
        })
    })
}

fn to_map(args: &[Expr]) -> Result<Kernel> {
    let compile =
        |regex: &str| Regex::new(regex)?.ok_or_else(|| format!("'{regex}' is not a valid regular expression").into());
    let [mut between, mut within] = [1, 2].map(|index| Compiled::new(&args[index], compile));
    kernel(move |args| {
        let ([texts, between_patterns, within_patterns], mut pairs) =
            ([0, 1, 2].map(|index| args.texts(index)), Vec::new());
        let maps = args.build(|row, map| {
            split(between.get(between_patterns, row)?, texts.at(row), &mut pairs)?;
            let (within, entries) = (within.get(within_patterns, row)?, &mut map.children()[0]);
            for pair in &pairs {
                let middle = within.first(pair, 0)?.map(|found| found.whole);
                pair[..middle.as_ref().map_or(pair.len(), |middle| middle.start)].push_to(&mut entries.children()[0]);
                middle.map(|middle| &pair[middle.end..]).push_to(&mut entries.children()[1]);
                entries.end_struct();
            }
            map.end_list();
            Ok(())
        })?;
        let lists = Lists::new(&maps);
        into_maps(&lists.offsets, lists.part(0).clone(), lists.part(1).clone(), maps.nulls().cloned())
    })
}

/// As Java's `String.split`, which drops empty pieces at the end.
fn split<'a>(regex: &mut Regex, text: &'a str, pieces: &mut Vec<&'a str>) -> Result<(), Fault> {
    pieces.clear();
    let mut start = 0;
    regex.for_each(text, 0, |found| {
        pieces.extend((found.whole.end > 0).then(|| &text[start..found.whole.start]));
        start = found.whole.end;
    })?;
    pieces.push(&text[start..]);
    pieces.truncate(pieces.iter().rposition(|piece| !piece.is_empty()).map_or(0, |last| last + 1));
    Ok(())
}
