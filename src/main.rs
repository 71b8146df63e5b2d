//! The binary: one file for each subcommand, and the wiring between the crates.

// The compiler proves a proxy `Send` through its tables, rules, backends and pools.
#![recursion_limit = "256"]

mod console;
mod controller;
mod fleet;
mod inspect;
mod mesh;
mod options;
mod output;
mod probe;
mod process;
mod proxy;
mod run;
mod tap;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
// It replaces the C library's `malloc`. As Rust's global allocator it would get every allocation
// through its slower call for aligned memory, which costs 4% of a request's instructions.
use mimalloc as _;

// The exit codes.
const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const BAD_INPUT: u8 = 2;

/// A Kubernetes Gateway API implementation.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  propylon run -f gateway.yaml -f routes/
  propylon check -f routes/ --kubernetes
  propylon explain -f routes/ https://shop.example.com/cart"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: process::Logging,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Controller(Box<controller::Controller>),
    Proxy(proxy::Follow),
    #[command(hide = true)]
    Probe(probe::Probe),
    #[command(hide = true)]
    Sidecar(mesh::Sidecar),
    #[command(hide = true)]
    Capture(mesh::Capture),
    #[command(hide = true)]
    NodeAgent(mesh::NodeAgent),
    #[command(subcommand)]
    Fleet(fleet::Fleet),
    #[command(flatten)]
    Inspect(Box<inspect::Inspect>),
    Tap(tap::Tap),
    Console(console::Console),
    /// Print completions for a shell.
    #[command(after_help = "Example:\n  source <(propylon completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // kube would otherwise have to choose between two providers, and would panic.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse();
    let log = cli.logging.start();
    let (code, error) = match cli.command {
        Command::Run(run) => serve(run.run()),
        Command::Controller(controller) => serve(controller.run()),
        Command::Proxy(proxy) => serve(proxy.run()),
        Command::Probe(probe) => serve(probe.run()),
        Command::Sidecar(sidecar) => serve(sidecar.run()),
        Command::Capture(capture) => serve(async { capture.run() }),
        Command::NodeAgent(agent) => serve(agent.run()),
        Command::Fleet(fleet) => serve(fleet.run()),
        Command::Tap(tap) => serve(tap.run()),
        Command::Console(console) => serve(console.run()),
        Command::Inspect(inspect) => match inspect.run() {
            Ok(false) => (SUCCESS, None),
            Ok(true) => (FAILURE, None),
            Err(error) => (BAD_INPUT, Some(error)),
        },
        Command::Completions { shell } => {
            let mut command = Cli::command();
            clap_complete::generate(shell, &mut command, "propylon", &mut std::io::stdout());
            (SUCCESS, None)
        }
    };
    if let Some(error) = error {
        log.offer(format!("propylon: {error}\n").as_bytes(), None);
    }
    log.finish();
    code.into()
}

/// Runs a command that serves. Returns its exit code, and the error to print.
fn serve(command: impl Future<Output = anyhow::Result<()>>) -> (u8, Option<anyhow::Error>) {
    match process::block_on(command) {
        Ok(()) => (SUCCESS, None),
        Err(error) if error.is::<propylon_controller::files::Error>() => (BAD_INPUT, Some(error)),
        Err(error) => (FAILURE, Some(error)),
    }
}
