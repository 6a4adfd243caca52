"""One line of JSON for each event, on standard error, from our code and from libraries alike."""

import logging
import sys

import structlog


def log_as_json() -> None:
    stamped: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*stamped, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=stamped
        )
    )
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
