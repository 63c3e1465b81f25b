//! Makes `dist/` from the wasm modules of the app and the engine, and may serve it. `cargo xtask web` runs this in the workspace's root.

use std::io::Write;
use std::path::{Component, Path};
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tiny_http::{Header, Request, Response, Server};
use wasm_bindgen_cli_support::Bindgen;

const SITE: &str = "dist";
const LIMIT_GZIPPED_BYTES: usize = 5_000_000;
const ADDRESS: &str = "127.0.0.1:8080";

fn main() -> Result<()> {
    let [app, engine] = [1, 2].map(|index| env::args_os().nth(index).context("use `cargo xtask web`"));
    build(app?.as_ref(), engine?.as_ref())?;
    if env::args().any(|word| word == "--serve") { serve() } else { Ok(()) }
}

/// Replaces only the site's own files, so that models put beside them stay.
fn build(app: &Path, engine: &Path) -> Result<()> {
    let (site, scripts) = (Path::new(SITE), Path::new(SITE).join("web"));
    if scripts.exists() {
        fs::remove_dir_all(&scripts)?;
    }
    for (module, name) in [(app, "willfit"), (engine, "engine")] {
        Bindgen::new().input_path(module).out_name(name).web(true)?.remove_name_section(true).generate(&scripts)?;
    }
    fs::copy("index.html", site.join("index.html"))?;
    for entry in fs::read_dir("web")? {
        let path = entry?.path();
        fs::copy(&path, site.join(&path)).with_context(|| format!("could not copy {}", path.display()))?;
    }

    let mut gzipped_bytes = gzipped_size(&site.join("index.html"))?;
    for entry in fs::read_dir(&scripts)? {
        gzipped_bytes += gzipped_size(&entry?.path())?;
    }
    let later_bytes = gzipped_size(&scripts.join("engine_bg.wasm"))?;
    let first_bytes = gzipped_bytes - later_bytes;
    eprintln!(
        "{SITE}/ holds the site. Gzipped, its first view takes {first_bytes} bytes, and the engine {later_bytes}."
    );
    ensure!(first_bytes <= LIMIT_GZIPPED_BYTES, "the first view is over the limit of {LIMIT_GZIPPED_BYTES}");
    Ok(())
}

fn gzipped_size(path: &Path) -> Result<usize> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&fs::read(path).with_context(|| format!("could not read {}", path.display()))?)?;
    Ok(encoder.finish()?.len())
}

fn serve() -> Result<()> {
    let server = Server::http(ADDRESS).map_err(|error| anyhow!("could not listen on {ADDRESS}: {error}"))?;
    eprintln!("Open http://{ADDRESS}/. Ctrl-C stops the server.");
    for request in server.incoming_requests() {
        // An error here is a browser that has stopped listening.
        thread::spawn(|| respond(request).ok());
    }
    Ok(())
}

fn respond(request: Request) -> std::io::Result<()> {
    let name = request.url().split('?').next().unwrap_or_default().trim_start_matches('/');
    let name = Path::new(if name.is_empty() { "index.html" } else { name });
    let path = Path::new(SITE).join(name);
    if !name.components().all(|part| matches!(part, Component::Normal(_))) || !path.is_file() {
        return request.respond(Response::empty(404));
    }
    let kind = match path.extension().and_then(|extension| extension.to_str()) {
        Some("html") => "text/html",
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    // The page tells a changed model from a cached one by its tag.
    let changed = path.metadata()?.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let mut response = Response::from_file(fs::File::open(&path)?).with_chunked_threshold(usize::MAX);
    for (name, value) in [("Content-Type", kind), ("ETag", &format!("\"{}\"", changed.as_nanos()))] {
        response.add_header(Header::from_bytes(name, value).expect("it is ASCII"));
    }
    request.respond(response)
}
