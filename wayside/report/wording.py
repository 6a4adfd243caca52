"""What a run's privacy mode hid and what the run could not do, in words for the reader of a report."""

from fleet_core.job.spec import LEAST_COHORT, TRAFFIC, Job
from wayside.report.summary import PrivacyReport
from wayside.simulation.federation import Federation
from wayside.simulation.records import Result


def describe_privacy(job: Job, federation: Federation[Result], subjects: int) -> PrivacyReport:
    """`subjects` is the most sensors or people on one device."""
    privacy, traffic = job.privacy, job.task == TRAFFIC
    if traffic:
        unit = "sensor" if privacy.unit == "subject" else "device"
    else:
        unit = "person" if privacy.unit == "subject" or subjects == 1 else "device"
    if not federation.run.cohorts.issued:
        return PrivacyReport(
            privacy.mode, False, unit, 0.0, 0.0, "Nothing was uploaded, so everything stayed on the devices."
        )
    hides = "Readings" if traffic else "Records"
    hides += " stayed on the devices, and the coordinator saw only each cohort's sum of updates. "
    if not privacy.noised:
        hides += "No noise was added, so there is no epsilon."
        if privacy.mode == "accountable":
            hides += " Over tens of rounds, sums of reshuffled cohorts can reveal a device's average update."
        return PrivacyReport(privacy.mode, True, unit, None, None, hides)
    epsilon = max(result.epsilon for result in federation.results)
    hides += (
        f"All that it received is differentially private for each {unit}'s records, with epsilon {epsilon:.2f} "
        f"and delta {privacy.delta:g}, if at most {privacy.hostile_share:.0%} of a cohort withheld their noise."
    )
    return PrivacyReport(privacy.mode, True, unit, epsilon, privacy.delta, hides)


def describe_limits(job: Job, federation: Federation[Result]) -> list[str]:
    run = federation.run
    taking_part = len(federation.results) - len(run.declined)
    notes = []
    if run.declined:
        reasons = "; ".join(sorted(set(run.declined.values())))
        notes.append(
            f"{len(run.declined)} of {len(federation.results)} devices left or declined the job: {reasons}."
        )
    if stream := federation.stream:
        notes.append(
            f"Streamed for {stream.days:.1f} days on emulated boards: {stream.updates} updates, "
            f"{stream.participation:.0%} of turns after the warm-up, {stream.training_seconds:.0f} s of training."
        )
        if run.versions.served_number == 0:
            notes.append("No candidate was promoted, so each device served the last value.")
    elif not run.cohorts.issued:
        notes.append(
            f"With fewer than {LEAST_COHORT} devices taking part nothing is uploaded: each trained alone."
        )
    elif run.versions.served_number == 0:
        notes.append("No candidate was promoted, so each device serves a model that it trained alone.")
    if run.versions.served_number == 0:
        first = federation.results[0]
        kind = "untrained" if first.own_weights is None else f"the model that {first.name} trained alone"
        notes.append(f"The saved artifact is {kind}.")
    if (
        run.cohorts.issued
        and job.privacy.mode == "accountable"
        and LEAST_COHORT <= taking_part < 2 * job.privacy.cohort
    ):
        notes.append(
            f"{taking_part} devices make one cohort. A sum past the norm bound is still rejected, but a false "
            "update within the bound cannot be detected. A device that keeps spoiling the sum is found by "
            "resting the members in turn, which takes at least four of them."
        )
    return notes
