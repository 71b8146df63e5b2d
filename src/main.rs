//! The binary: one file for each subcommand, and the wiring between the crates.

// The compiler proves a proxy `Send` through its tables, rules, backends and pools.
#![recursion_limit = "256"]

mod controller;
mod options;
mod process;
mod proxy;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kubernetes Gateway API implementation.
#[derive(Parser)]
#[command(version)]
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
}

fn main() -> ExitCode {
    // kube would otherwise have to choose between two providers, and would panic.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse();
    cli.logging.start();
    let result = process::block_on(async {
        match cli.command {
            Command::Run(run) => run.run().await,
            Command::Controller(controller) => controller.run().await,
            Command::Proxy(proxy) => proxy.run().await,
        }
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("propylon: {error}");
    ExitCode::from(if error.is::<propylon_controller::files::Error>() { 2 } else { 1 })
}
