"""Whether a machine can build an engine, and whether it can run one."""

from rocbuild.doctor.diagnosis import Diagnosis, examine
from rocbuild.doctor.pasted import survey_report
from rocbuild.doctor.probing import survey_machine
from rocbuild.doctor.survey import Survey

__all__ = ["Diagnosis", "Survey", "examine", "survey_machine", "survey_report"]
