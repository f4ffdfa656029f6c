"""The data model: jobs, schedules, run records, loads and the policy.

This package imports no other cronloop package.
"""

from cronloop.model.concurrency import compute_overlap_seconds
from cronloop.model.cron import (
    CLASSIC_DIALECT,
    DAY_FIELD,
    FIELD_BOUNDS,
    MACROS,
    WEEKDAY_FIELD,
    CronDialect,
    compute_cron_times,
    expand_cron_expression,
    parse_cron,
    parse_cron_years,
    replace_weekday_and_month_names,
    shift_cron_expression,
)
from cronloop.model.cron_subsets import list_sparser_schedules
from cronloop.model.durations import (
    MIN_SUSPEND_SECONDS,
    exclude_dispatch_runs,
    fill_counted_durations,
)
from cronloop.model.errors import (
    InputError,
    NotebookError,
    attach_path_to_os_error,
    validate_argument_choice,
    validate_argument_type,
)
from cronloop.model.escaping import (
    escape_control_characters,
    escape_csv_cell,
    escape_markdown,
    join_shell_arguments,
    truncate_middle,
)
from cronloop.model.formatting import (
    DateFormatter,
    format_amount,
    format_duration,
    format_duration_change,
    format_load_change,
    format_load_value,
    format_load_with_unit,
    format_number,
    format_occurrence_count,
    format_schedule,
    format_signed_number,
    format_table_number,
    format_timeout_as_limit,
    get_load_unit,
)
from cronloop.model.frames import (
    FAILED_STATUSES,
    RUN_STATUSES,
    RUNS_SPEC,
    build_runs_frame,
    decode_categories,
)
from cronloop.model.job import CATEGORIES, Job, JobDefinition, JobTimeouts, LastRun
from cronloop.model.load import Load, filter_enabled_loads
from cronloop.model.load_estimation import compute_job_load, impute_unknown_loads
from cronloop.model.measure import (
    BUDGET_MEASURES,
    SPENDING_MEASURES,
    Measure,
    get_budget_measure,
    parse_measure,
)
from cronloop.model.mesh import Mesh
from cronloop.model.order_statistics import (
    compute_median,
    compute_percentile_ranks,
    compute_quantiles,
    interpolate_order_statistics,
)
from cronloop.model.policy import (
    DEFAULT_AGENT_CEILINGS,
    TIME_BUDGETS,
    Budget,
    CsvLayout,
    Policy,
    validate_setting,
)
from cronloop.model.policy_overrides import apply_policy, match_failure_patterns
from cronloop.model.prices import find_price_name
from cronloop.model.run_array import (
    FAILURE_REASONS,
    MISSING_CODE,
    RECORD_DTYPE,
    BoolArray,
    FloatArray,
    IntArray,
    Outcome,
    RunArray,
    TokenBasis,
    allocate_records,
)
from cronloop.model.schedule import (
    ActiveHours,
    CronSchedule,
    IntervalSchedule,
    InvalidSchedule,
    ObservedSchedule,
    OneShotSchedule,
    RecurringSchedule,
    Schedule,
)
from cronloop.model.scheduler import (
    CommandVerb,
    Scheduler,
    format_shell_command,
    format_shell_safe_json,
)
from cronloop.model.spending import has_model_calls, impute_run_usage, list_unpriced_models
from cronloop.model.table_spec import (
    LOCAL_DATETIME,
    UTC_DTYPE,
    Column,
    TableSpec,
    build_string_column,
)
from cronloop.model.timeouts import (
    TIMEOUT_CHECK_RUN_COUNT,
    find_near_timeout_durations,
    has_repeated_timeouts,
    infer_effective_timeout,
    is_at_timeout,
    is_awaiting_run_after_timeout_raise,
    is_timeout_raised,
    is_timeout_too_short,
)
from cronloop.model.timing import (
    compute_active_hours_mask,
    compute_due_times,
    estimate_max_gap,
    get_last_fire_time,
    get_measured_window_hours,
    get_window_end,
    is_scheduler_stopped,
)
from cronloop.model.units import (
    DAY,
    HOUR,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    MINUTE,
    SECONDS_PER_UNIT,
    format_exact_duration,
    format_list,
    format_quarter,
    format_sentence,
    format_utc_time,
    get_day_start,
    get_timezone,
    join_sentences,
    parse_as_of,
    parse_duration,
    parse_period,
    pluralize,
    to_datetime,
)
