"""`anesim signoff`."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ane_golden import InputError, MismatchError
from ane_golden.regmap.modes import LOGICAL_CORES
from ane_hdl.config import PRESETS

app = typer.Typer(
    no_args_is_help=True, help="Prove, stress and mutate the hardware; see docs/verification.md."
)

FAILURES_FOLDER = Path("anesim-failures")
LEAST_CAUGHT = 0.97
_MUTATED = replace(PRESETS["small"], cores=3, lanes=8)
"""Small enough to build quickly, with an odd number of cores and several of every unit."""
_FATES = {
    "caught": "Caught",
    "proved": "Proved equivalent",
    "equivalent": "Argued equivalent",
    "speed": "Speed only",
    "survived": "Survived",
}

Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seeds every choice.")]


@app.command()
def prove(
    names: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
) -> None:
    """Prove properties with Yosys, and refute a broken variant of each."""
    from ane_cli.terminal import new_table, print_table, show_progress
    from ane_cosim.signoff.proofs import PROOFS, ProofResult, attempt

    if unknown := set(names or ()) - PROOFS.keys():
        raise InputError(f"no proof is called {min(unknown)!r}: use {', '.join(PROOFS)}")
    table, failed = new_table("Proof", "Claim", "Result", "Broken variant", "Seconds>"), 0
    with show_progress() as progress:
        for name in names or PROOFS:
            progress.stage(f"Proving {name}")
            proof = PROOFS[name]
            real, broken = attempt(proof), attempt(proof, broken=True)
            holds = real.verdict in (ProofResult.PROVED, ProofResult.HELD)
            failed += not holds or broken.verdict is not ProofResult.REFUTED
            table.add_row(
                name,
                proof.claim,
                real.verdict + f" of {proof.bound} cycles" * (real.verdict is ProofResult.HELD),
                broken.verdict,
                f"{real.seconds + broken.seconds:.1f}",
            )
    print_table(table)
    if failed:
        raise MismatchError(f"{failed} proof(s) failed")


def _stress(
    context: typer.Context,
    cases: Annotated[int, typer.Option(metavar="N", min=1, help="In all, at least.")] = 1000,
    cores: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", min=1, max=LOGICAL_CORES, help="Only this engine; may be repeated."
        ),
    ] = None,
    seed: Seed = 0,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="This preset, in place of those engines.")
    ] = None,
) -> None:
    from ane_cli.terminal import new_table, print_table, show_progress
    from ane_cosim.sim.tools import find_simulator
    from ane_cosim.stress.campaign import Stress, run_stress
    from ane_cosim.stress.rig import ENGINES

    version, counts = find_simulator("verilator").version, cores or list(ENGINES)
    if preset is not None and (cores or preset not in PRESETS):
        raise InputError(f"give --cores, or one --preset of {', '.join(PRESETS)}")
    engines = preset or f"cores {counts}"
    print(f"Backend: cosim on verilator {version}; {engines}; seed {seed}", flush=True)
    with show_progress() as progress:
        outcome = run_stress(
            Stress(context.info_name or ""),
            cases,
            FAILURES_FOLDER,
            core_counts=counts,
            preset=preset,
            seed=seed,
            progress=progress,
        )
    table = new_table("What", "Count>")
    for what, count in sorted(outcome.counts.items()):
        table.add_row(what, f"{count:,}")
    print_table(table)
    for failure in outcome.failures:
        print(f"\nFAILED: {failure}")
    print(f"\n{len(outcome.failures)} failed", flush=True)
    if outcome.failures:
        raise typer.Exit(MismatchError.exit_status)


app.command("soak", help="Run random valid programs on a bus that stalls.")(_stress)
app.command("corrupt", help="Run descriptors with flipped bits.")(_stress)
app.command("upset", help="Reset the engine, or fail a bus transfer, in mid-task.")(_stress)


@app.command()
def mutate(
    count: Annotated[
        int, typer.Option(metavar="N", min=0, max=2000, help="Automatic mutants.")
    ] = 250,
    seed: Seed = 0,
    pattern: Annotated[
        str | None, typer.Option("-k", metavar="PATTERN", help="Selects the regression's cases.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List the caught mutants too.")] = False,
) -> None:
    """Plant faults in the hardware, and report which the regression catches."""
    from ane_cli.regress import RANDOM_CASES
    from ane_cli.terminal import new_table, print_table, show_progress
    from ane_cosim.benches.settings import Settings
    from ane_cosim.signoff.equivalence import argued_equivalent, proved_equivalent
    from ane_cosim.signoff.mutants import automatic_mutants, require_places, unit_of
    from ane_cosim.signoff.mutation import run_campaign
    from ane_cosim.signoff.subtle_mutants import SUBTLE_MUTANTS
    from ane_cosim.sim.tools import find_simulator
    from ane_hdl.engine import Engine

    simulator = find_simulator("verilator")
    settings = Settings(
        preset="small",
        config=_MUTATED,
        simulator=str(simulator.name),
        seed=0,
        random_cases=RANDOM_CASES[simulator.name],
    )
    engine = f"{_MUTATED.cores} x {_MUTATED.lanes}"
    print(f"Backend: cosim on verilator {simulator.version}; {engine}; mutants of seed {seed}")
    sys.stdout.flush()
    subtle = list(SUBTLE_MUTANTS.values())
    require_places(subtle, Engine(_MUTATED))
    automatic = automatic_mutants(Engine(_MUTATED), count, seed)
    with show_progress() as progress:
        campaign = run_campaign(settings, [*subtle, *automatic], pattern, progress)
        caught, proved = campaign.caught, set[str]()
        if not campaign.interrupted:
            alive = [each for each in automatic if each.name not in caught]
            try:
                proved.update(proved_equivalent(Engine(_MUTATED), alive, progress))
            except KeyboardInterrupt:
                campaign.interrupted = True
    if campaign.interrupted:
        print(f"Interrupted in case {campaign.cases}. So far:")

    argued = argued_equivalent()
    reasons = {name: why for listed in argued.values() for name, why in listed.items()} | caught
    fates = {name: kind for kind, listed in argued.items() for name in listed}
    fates |= dict.fromkeys(proved, "proved") | dict.fromkeys(caught, "caught")
    tallies: dict[str, Counter[str]] = {}
    for mutant in [*subtle, *automatic]:
        name = mutant.name
        fate = fates.get(name, "survived")
        for row in ["subtle"] if mutant.subtle else [unit_of(mutant.module), "all automatic"]:
            tallies.setdefault(row, Counter())[fate] += 1
        if every or fate != "caught":
            print(f"{_FATES[fate].lower()}: {name}  {reasons.get(name, '')}".rstrip())
    table = new_table("Unit", "Planted>", *(f"{title}>" for title in _FATES.values()))
    for row in sorted(tallies, key=lambda row: (row in ("all automatic", "subtle"), row)):
        tally = tallies[row]
        counts = (tally[fate] for fate in _FATES)
        table.add_row(row, *map(str, (tally.total(), *counts)))
    print_table(table)
    if campaign.interrupted:
        raise KeyboardInterrupt
    rest = tallies.get("all automatic", Counter())
    detectable = rest["caught"] + rest["survived"]
    if tallies["subtle"]["survived"] or rest["caught"] < LEAST_CAUGHT * detectable:
        raise MismatchError(
            f"the regression must catch every subtle mutant, and {LEAST_CAUGHT:.0%} of the others "
            "that are not equivalent"
        )


@app.command()
def sites(module: Annotated[str, typer.Argument(help="Such as ane_lane.")]) -> None:
    """List the places in a module where a mutant can be planted."""
    from ane_cosim.signoff.mutants import sites_of
    from ane_hdl.engine import Engine

    modules = sites_of(Engine(_MUTATED))
    if module not in modules:
        raise InputError(f"no module is called {module!r}: use {', '.join(sorted(modules))}")
    print(*modules[module], sep="\n")
