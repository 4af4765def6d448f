"""Structured logs on standard error: JSON, or columns on a terminal."""

import logging
import sys

import structlog


def configure_logs(level: str) -> None:
    processors = structlog.processors
    logging.basicConfig(level=logging.WARNING)
    structlog.configure(
        processors=[
            processors.add_log_level,
            processors.TimeStamper(fmt="iso"),
            processors.format_exc_info,
            structlog.dev.ConsoleRenderer(repr_native_str=True)
            if sys.stderr.isatty()
            else processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
