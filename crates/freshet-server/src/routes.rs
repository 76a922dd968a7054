//! The API's routes and their OpenAPI description, which are made together. No route can be added without its role.

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use freshet_api::{MOST_IN_A_PAGE, Problem, Role};
use freshet_data::{Error, Result};
use futures::{Stream, StreamExt};
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, SecurityRequirement};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::guard::guard;
use crate::refusal::as_problem;

/// Room for the largest script or WebAssembly module, with what goes with it.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
pub const PREFIX: &str = "/api/v1";
const SCHEME: &str = "token";

/// Everything that the command line and the console can do.
#[derive(utoipa::OpenApi)]
#[openapi(info(title = "Freshet"), components(schemas(Problem)))]
struct Description;

/// Paths are written without [`PREFIX`].
pub struct Routes(OpenApiRouter);

impl Routes {
    pub fn new() -> Self {
        Self(OpenApiRouter::default())
    }

    pub fn viewer(self, route: UtoipaMethodRouter) -> Self {
        self.add(Role::Viewer, route)
    }

    pub fn developer(self, route: UtoipaMethodRouter) -> Self {
        self.add(Role::Developer, route)
    }

    pub fn admin(self, route: UtoipaMethodRouter) -> Self {
        self.add(Role::Admin, route)
    }

    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    fn add(self, role: Role, (schemas, mut paths, handler): UtoipaMethodRouter) -> Self {
        let problem = Content::new(Some(Ref::from_schema_name("Problem")));
        let refusal = ResponseBuilder::new()
            .description("It was refused, or failed")
            .content("application/json", problem)
            .build();
        let methods =
            paths.paths.values_mut().flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.delete]);
        for operation in methods.flatten() {
            operation.security = Some(vec![SecurityRequirement::new(SCHEME, [role.to_string()])]);
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
        let guarded = middleware::from_fn(move |request: Request, next: Next| guard(role, request, next));
        Self(self.0.routes((schemas, paths, handler.route_layer(guarded))))
    }

    pub fn into_router(self) -> Router {
        let routes = self.viewer(routes!(describe_api)).0.fallback(async || StatusCode::NOT_FOUND);
        let whole = OpenApiRouter::with_openapi(<Description as utoipa::OpenApi>::openapi()).nest(PREFIX, routes);
        let (router, mut description) = whole.split_for_parts();
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme(SCHEME, bearer);
        router
            .layer(Extension(Described(description.to_json().expect("plain data").into())))
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::map_response(as_problem))
    }
}

#[derive(Clone)]
struct Described(axum::body::Bytes);

/// This description of the API. Each operation's `security` names the least role that may call it.
#[utoipa::path(get, path = "/openapi.json", tag = "cluster", responses((status = OK, body = Object)))]
async fn describe_api(Extension(Described(json)): Extension<Described>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], json)
}

/// An answer that is a line of JSON for each item, sent as it comes.
pub fn lines<T: Serialize>(items: impl Stream<Item = T> + Send + 'static) -> Response {
    let lines = items.map(|item| serde_json::to_string(&item).map(|line| line + "\n"));
    ([(CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)).into_response()
}

pub fn page_size(limit: Option<usize>, default: usize) -> Result<usize> {
    let size = Some(limit.unwrap_or(default)).filter(|&size| size <= MOST_IN_A_PAGE);
    size.ok_or_else(|| Error::invalid(format!("the limit must be at most {MOST_IN_A_PAGE}")))
}
