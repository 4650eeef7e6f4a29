//! What a browser's app needs: its files, and leave to call from another origin.

use axum::extract::Request;
use axum::response::IntoResponse;
use brine_config::{ApiConfig, Served};
use brine_http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use brine_http::{Method, Response, StatusCode};
use tower::ServiceExt;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tower_http::services::{ServeDir, ServeFile};

use super::credentials::TOKEN_HEADER;
use crate::error::ApiError;
use crate::exchange::Exchange;

/// Only a listed origin may have a browser add the cookie. Any other has to know a password or a token.
pub(super) fn cors(config: &ApiConfig) -> CorsLayer {
    let more = [TOKEN_HEADER, "x-requested-with", "last-event-id"].map(HeaderName::from_static);
    let layer = CorsLayer::new()
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(Vec::from_iter(
            [ACCEPT, CACHE_CONTROL, CONTENT_TYPE]
                .into_iter()
                .chain(more),
        ))
        .expose_headers([HeaderName::from_static(TOKEN_HEADER)])
        .max_age(std::time::Duration::from_mins(20));
    match &config.origins {
        None => layer.allow_origin(AllowOrigin::mirror_request()),
        Some(listed) => layer
            .allow_origin(AllowOrigin::list(
                listed.iter().filter_map(|origin| origin.parse().ok()),
            ))
            .allow_credentials(true),
    }
}

/// The app, for a browser that asks for a page.
pub(super) async fn start_page(exchange: &Exchange) -> Option<Response> {
    // Java's clients name text/html too, and then no XHTML.
    let wants_page = exchange
        .header(ACCEPT.as_str())?
        .contains("application/xhtml+xml")
        || exchange.header(ACCEPT.as_str())? == "text/html";
    let app = exchange.api.config.app.as_ref().filter(|_| wants_page)?;
    Some(app_page(exchange, app).await)
}

/// `None` if the path is not the app's, nor one of its files'.
pub(super) async fn file(exchange: &Exchange) -> Option<Response> {
    let (config, path) = (&exchange.api.config, exchange.head.uri.path());
    let rest = |served: &Served| {
        path.strip_prefix(served.route.trim_end_matches('/'))
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    if ![Method::GET, Method::HEAD].contains(&exchange.head.method) {
        None
    } else if let Some(folder) = &config.static_files
        && let Some(rest) = rest(folder).filter(|rest| !rest.is_empty())
    {
        let mut request = bare(exchange);
        *request.uri_mut() = rest.parse().ok()?;
        let Ok(response) = ServeDir::new(&folder.path)
            .append_index_html_on_directories(false)
            .oneshot(request)
            .await;
        Some(finish(response.into_response()))
    } else if let Some(app) = config.app.as_ref().filter(|app| rest(app).is_some()) {
        Some(app_page(exchange, app).await)
    } else {
        None
    }
}

async fn app_page(exchange: &Exchange, app: &Served) -> Response {
    let Ok(response) = ServeFile::new(&app.path).oneshot(bare(exchange)).await;
    finish(response.into_response())
}

fn bare(exchange: &Exchange) -> Request<()> {
    Request::from_parts(exchange.head.clone(), ())
}

fn finish(mut response: Response) -> Response {
    if response.status() == StatusCode::NOT_FOUND {
        return ApiError::not_found(
            "there is no such file; see `app` and `static` under rest_cherrypy",
        )
        .into_response();
    }
    response.headers_mut().extend([
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (CACHE_CONTROL, HeaderValue::from_static("no-cache")),
    ]);
    response
}
