//! The `http` connector: a web service as a lookup table, and as a sink. Option names are those of Flink's connector.

pub(crate) mod client;
mod lookup;
mod sink;
mod template;

use freshet_data::Result;
use freshet_plan::Table;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use url::Url;

use self::client::ClientOptions;
use crate::batching;
use crate::certificates::Certificates;
use crate::lookup::{Searchable, positive_duration};
use crate::options::{Carrier, OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::registry::{Connector, ConnectorSpec, Writable};

const SELF_SIGNED: &str = "http.security.cert.server.allowSelfSigned";
const RAW_AUTHORIZATION: &str = "http.source.lookup.use-raw-authorization-header";
/// What a server answers when it is overloaded or restarting.
const PASSING: &str = "408,429,500,502,503,504";

const OPTIONS: &[OptionSpec] = &[
    optional(
        "http.security.cert.server",
        "PEM files of the authorities to trust, separated by commas. By default, the system's.",
    ),
    optional("http.security.cert.client", "The client's certificate, in PEM."),
    optional("http.security.key.client", "Its key, in PEM."),
    defaulted(SELF_SIGNED, "false", "Do not check the server's certificate at all."),
    optional("url", "Where requests go.").required(),
    optional("format", "The format of a lookup's replies, and of a sink's requests.")
        .format_for(Carrier::Messages)
        .required(),
    defaulted("http.response.max-size", "16 MB", "A lookup's reply that is larger fails the job.")
        .size()
        .only(Use::Lookup),
    defaulted(RAW_AUTHORIZATION, "false", "Send an `Authorization` header as it is, whatever it starts with."),
    ignored("http.logging.level", "No effect: requests and replies are not logged."),
];

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "http",
    uses: &[Use::Sink, Use::Lookup],
    options: &[OPTIONS, lookup::OPTIONS, sink::OPTIONS, &batching::options("500", "1 s")],
    configure: |table, options| {
        Ok(Box::new(Http {
            service: lookup::Service::new(table, options)?,
            endpoint: sink::Endpoint::new(table, options)?,
        }))
    },
};

/// Flink's name for the sink.
pub(crate) const SINK_SPEC: ConnectorSpec = ConnectorSpec { name: "http-async-sink", ..SPEC };

struct Http {
    service: lookup::Service,
    endpoint: sink::Endpoint,
}

impl Connector for Http {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(&self.endpoint)
    }

    fn as_lookup(&self) -> Option<&dyn Searchable> {
        Some(&self.service)
    }
}

fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none())
}

/// The text of the option `url`, once `is_valid` has passed it. The error does not quote it, since it may be secret.
fn checked_url<'a>(options: &Options<'a>, is_valid: impl Fn(&str) -> bool) -> Result<&'a str> {
    let text = options.required("url")?;
    if options.is_deferred("url") || is_valid(text) {
        return Ok(text);
    }
    Err(options.invalid("url", "must be an http:// or https:// URL, with any {{column}} in its path or query"))
}

/// `method` and `timeout` name options.
fn client_options(options: &Options<'_>, method: &str, timeout: &str) -> Result<ClientOptions> {
    Ok(ClientOptions {
        method: options.choice(method, &[("GET", Method::GET), ("POST", Method::POST), ("PUT", Method::PUT)])?,
        timeout: positive_duration(options, timeout)?.unwrap_or_default(),
        limit: options.size("http.response.max-size")?.unwrap_or_default() as usize,
        certificates: Certificates::new(options, OPTIONS)?,
        trusts_anyone: options.flag(SELF_SIGNED)?,
    })
}

/// The headers that the options `spec`, which ends with `#`, give.
fn headers(table: &Table, options: &Options<'_>, spec: &str) -> Result<Vec<(HeaderName, String)>> {
    let mut headers = Vec::new();
    for written in table.options.keys().filter_map(|key| key.strip_prefix(spec.trim_end_matches('#'))) {
        let own = options.of_column(written);
        let mut value = own.required(spec)?.to_owned();
        let name = HeaderName::try_from(written).ok().filter(|_| HeaderValue::from_str(&value).is_ok());
        let name = name.ok_or_else(|| own.invalid(spec, "has a character that a header cannot have"))?;
        let has_scheme = value.starts_with("Basic ") || value.starts_with("Bearer ");
        if name == reqwest::header::AUTHORIZATION && !has_scheme && !options.flag(RAW_AUTHORIZATION)? {
            value = crate::secrets::basic_authorization(&value);
        }
        headers.push((name, value));
    }
    Ok(headers)
}

/// Statuses, written as `2XX,404,!203`.
#[derive(Clone, Default)]
struct Codes(Vec<(bool, std::ops::RangeInclusive<u16>)>);

impl Codes {
    fn new(options: &Options<'_>, name: &str) -> Result<Self> {
        Ok(options.parsed(name, "a list of statuses such as '2XX,404,!203'", Self::parse)?.unwrap_or_default())
    }

    fn parse(text: &str) -> Option<Self> {
        let code = |code: &str| {
            let digits = code.trim_start_matches('!').to_ascii_uppercase();
            let bound = |digits_for_x: &str| {
                digits.replace("XX", digits_for_x).parse().ok().filter(|code| (100..600).contains(code))
            };
            Some((!code.starts_with('!'), bound("00")?..=bound("99")?))
        };
        text.split(',').map(str::trim).filter(|code| !code.is_empty()).map(code).collect::<Option<_>>().map(Self)
    }

    fn have(&self, status: StatusCode) -> bool {
        let lists =
            |wanted: bool| self.0.iter().any(|(is_in, codes)| *is_in == wanted && codes.contains(&status.as_u16()));
        lists(true) && !lists(false)
    }
}
