//! What tables can be declared: `GET connectors` gives [`Connectors`].

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Every option that a table can have. These are the declarations against which a script is checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Connectors {
    pub connectors: Vec<Connector>,
    pub formats: Vec<Format>,
    /// The options of every table, whatever its connector.
    pub common: Vec<TableOption>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Connector {
    /// The value of the option `connector`.
    pub name: String,
    /// Some of `source`, `sink` and `lookup`.
    pub uses: Vec<String>,
    pub options: Vec<TableOption>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Format {
    pub name: String,
    /// With `'value.format' = 'json'`, their keys are written after `value.json.`; with `'format' = 'json'`, after `json.`.
    pub options: Vec<TableOption>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableOption {
    /// A `#` stands for the name of a column, a header or a property.
    pub key: String,
    /// `text`, `flag`, `number`, `duration`, `size`, `choice` or `format`. One that is `ignored` has no effect.
    #[serde(rename = "type")]
    pub ty: String,
    /// The values of a `choice` or a `format`.
    pub choices: Vec<String>,
    pub default: Option<String>,
    pub required: bool,
    /// Most tables set it.
    pub usual: bool,
    /// Its value is never shown, and is best written as `${secret:NAME}`.
    pub secret: bool,
    /// Where it counts: some of `source`, `sink` and `lookup`.
    pub uses: Vec<String>,
    /// A line of Markdown.
    pub help: String,
}
