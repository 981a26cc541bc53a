from tests.gpu_report.command import main

raise SystemExit(main())
