"""The clicks of the ship view: writing the folder for a device, and opening what the device wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.app import disk
from workbench.app.code import call_code
from workbench.app.findings import VERDICT_TONES, answer, finding, note_findings
from workbench.app.graph_data import Json
from workbench.app.plan_editing import judged_plan
from workbench.app.precision_actions import data_options
from workbench.app.registry import job, shows
from workbench.app.result_data import timing_data
from workbench.app.session import Session
from workbench.support.calls import JobCall
from workbench.support.cards import card_of, tone_with
from workbench.support.errors import BadInput

if TYPE_CHECKING:
    from workbench.ship.device_run import DeviceRun

_MOST_OUTPUTS_SHOWN = 6


@job("ship")
def ship(
    session: Session, folder: str, precision: str, data: str, gpu: str, prepare: str = "", force: bool | None = None
) -> str:
    folder = disk.unused_folder(folder)
    how: Json = {"gpu": gpu.strip(), "force": force}
    if precision == "plan":  # As a tuning, it takes its data and its budget along.
        shipment = session.call("ship", folder, precision=judged_plan(session).tuning, **how)
    else:
        options, spellings = data_options(prepare, data=data)
        shipment = session.call("ship", folder, known=spellings, precision=precision, **options, **how)
    return f"Wrote {len(shipment.files)} files to {folder}."


@shows("ship", "bench.ship")
def show_shipment(session: Session, call: JobCall) -> None:
    shipment = call.result
    # A report shows this too, and names none of its author's files.
    steps = (
        "Copy the folder to the device, run “sh build.sh && python3 check.py” in it, and open its device-run.json here."
    )
    findings = [answer(shipment.headline, [steps], card_of(shipment).tone)]
    findings += [finding(text) for text in (*shipment.checked, *shipment.unchecked)]
    findings += note_findings(shipment.notes)
    is_of_plan = session.is_of_plan(call.options.get("precision"))
    session.publish(ship={"findings": findings, "figures": [], "follows_plan": is_of_plan})


@job("ship")
def open_run(session: Session, path: str) -> None:
    from workbench.ship.device_run import DeviceRun, require_same_model
    from workbench.ship.runs import read_run

    if not path.strip():
        raise BadInput("No file is chosen.", hint="check.py writes device-run.json on the device.")
    run = read_run(path.strip())
    if not isinstance(run, DeviceRun):
        raise BadInput(f"{path} is a profile or a comparison, and not the file that check.py writes.")
    require_same_model(run, session.setup.loaded.model.ir)
    session.record(f"run = {call_code('wb.read_run', path.strip())}")
    # The file is of a folder that was shipped earlier, so it must not seem to speak for a later plan.
    session.publish(ship=_run_data(run) | {"follows_plan": True})


def _run_data(run: DeviceRun) -> Json:
    from workbench.ship.device_run import headline

    rows = sorted(run.rows, key=lambda row: row.verdict == "passed")
    findings = [answer(headline(run), [], tone_with(VERDICT_TONES[run.verdict], run.notes))]
    findings += [finding(failure, tone="blocked") for failure in run.failures]
    findings += [finding(str(row)) for row in rows[:_MOST_OUTPUTS_SHOWN]]
    if len(rows) > _MOST_OUTPUTS_SHOWN:
        findings.append(finding(f"And {len(rows) - _MOST_OUTPUTS_SHOWN} more outputs."))
    findings += note_findings(run.notes)
    if run.profile is None:
        return {"findings": findings, "figures": []}
    times = timing_data(run.profile)
    overlays = [each | {"name": "device time"} for each in times["overlays"]]
    return times | {"findings": [*findings, *times["findings"]], "overlays": overlays}
