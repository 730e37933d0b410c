//! Serves on the port that it is given. It never ends a session, unless FIXED is set.

use std::collections::HashMap;
use std::env;
use std::sync::{LazyLock, Mutex};

use axum::Router;
use axum::routing::get;

static SESSIONS: LazyLock<Mutex<HashMap<usize, Vec<f32>>>> = LazyLock::new(Mutex::default);

async fn embed() -> String {
    let state = vec![0.5; 4096];
    let (sum, mut sessions) = (state.iter().sum::<f32>(), SESSIONS.lock().unwrap());
    let number = if env::var_os("FIXED").is_some() { 0 } else { sessions.len() };
    sessions.insert(number, state);
    sum.to_string()
}

#[tokio::main]
async fn main() {
    let address = format!("127.0.0.1:{}", env::args().nth(1).unwrap());
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    axum::serve(listener, Router::new().route("/embed", get(embed))).await.unwrap();
}
