from phylojax._cli.main import main

raise SystemExit(main())
