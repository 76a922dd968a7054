//! The options that connectors and formats declare, for forms and completion.

use axum::Json;
use freshet_api::{Connector, Connectors, Format, TableOption};
use freshet_connectors::{Kind, OptionSpec, Registry, Use};
use freshet_plan::secret;
use utoipa_axum::routes;

use crate::routes::Routes;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(list_connectors))
}

/// Every connector and format, with its options.
#[utoipa::path(get, path = "/connectors", tag = "sql", responses((status = OK, body = Connectors)))]
async fn list_connectors() -> Json<Connectors> {
    const ALL: &[Use] = &[Use::Source, Use::Sink, Use::Lookup];
    let connector = |(name, uses, specs): (&str, &[Use], _)| Connector {
        name: name.into(),
        uses: uses.iter().copied().map(word).collect(),
        options: options(specs, uses),
    };
    // What a format needs to read a source, it needs to read a table that is looked up.
    let format = |(name, _, specs): (&str, _, _)| {
        let mut options = options(specs, ALL);
        for option in options.iter_mut().filter(|option| option.uses == [word(Use::Source)]) {
            option.uses.push(word(Use::Lookup));
        }
        Format { name: name.into(), options }
    };
    Json(Connectors {
        connectors: Registry::connectors().map(connector).collect(),
        formats: Registry::formats().map(format).collect(),
        common: options(Registry::common_options(), ALL),
    })
}

fn word(usage: Use) -> String {
    format!("{usage:?}").to_lowercase()
}

fn options(specs: Vec<OptionSpec>, uses: &[Use]) -> Vec<TableOption> {
    let option = |spec: OptionSpec| {
        let (ty, choices) = match spec.kind {
            Kind::Choice(choices) => ("choice".into(), choices.iter().map(|&choice| choice.into()).collect()),
            Kind::Format(carrier) => {
                let fitting = Registry::formats().filter(|(_, only, _)| only.is_none_or(|only| only == carrier));
                ("format".into(), fitting.map(|(name, ..)| name.into()).collect())
            }
            plain => (format!("{plain:?}").to_lowercase(), Vec::new()),
        };
        TableOption {
            key: spec.name.into(),
            ty,
            choices,
            default: spec.default.map(Into::into),
            required: spec.required,
            usual: spec.usual,
            secret: secret::is_secret(spec.name),
            uses: uses
                .iter()
                .copied()
                .filter(|&usage| spec.only_for().is_none_or(|only| only == usage))
                .map(word)
                .collect(),
            help: spec.description.into(),
        }
    };
    specs.into_iter().map(option).collect()
}
