"""Messages for the admission check."""

from collections.abc import Iterator

import pandas as pd

from cronloop.analysis.admission import Admission
from cronloop.messages import Block, Bullets, Paragraph, Table
from cronloop.model import format_number
from cronloop.tables.columns import select_nonempty_columns


def render_admission(admission: Admission) -> Iterator[Block]:
    load = admission.proposed
    job_description = (
        f"{load.job.label} ({load.job.schedule}, {format_number(load.run_time)} s a run)"
    )
    yield Paragraph(f"{job_description} takes {format_number(load.occupancy)} s/hr.")

    effects = admission.effects
    table = pd.DataFrame(list(effects.values()), pd.Index(list(effects), name="budget"))
    category_effect = effects.get(load.job.category)
    if (
        category_effect
        and category_effect.after == effects["mesh"].after
        and category_effect.setpoint <= effects["mesh"].setpoint
    ):
        table = table.drop("mesh")  # the mesh row would duplicate the category row
    yield Table(select_nonempty_columns(table, "before zone_before after zone_after setpoint"))
    yield Paragraph(admission.text, "strong")
    yield Bullets([*admission.caveats, *(finding.text for finding in admission.findings)])
